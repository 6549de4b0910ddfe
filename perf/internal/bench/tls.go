package bench

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"os"
	"path/filepath"
	"time"
)

// overTLS returns a workload's twin, which runs on a broker of its own so that neither warms the other's code.
func overTLS(w Workload) Workload {
	w.Name, w.title, w.TLS = "tls-"+w.Name, w.title+", over TLS", true
	w.goals, w.floor = nil, nil
	return w
}

// prepareTLS writes a key store into dir, and returns a broker's settings and a client's.
func prepareTLS(dir string) (map[string]string, *tls.Config, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, nil, err
	}
	const host = "localhost"
	template := &x509.Certificate{Subject: pkix.Name{CommonName: host}, DNSNames: []string{host}, NotAfter: time.Now().AddDate(0, 0, 7)}
	template.NotBefore = time.Now().Add(-time.Hour)
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, nil, err
	}
	store := append(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...)
	client := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: host, MinVersion: tls.VersionTLS13, DynamicRecordSizingDisabled: true}
	client.RootCAs.AppendCertsFromPEM(store)
	path, err := filepath.Abs(filepath.Join(dir, "keystore.pem"))
	if err != nil {
		return nil, nil, err
	}
	return map[string]string{
		"ssl.keystore.type": "PEM", "ssl.keystore.location": path,
		// Left alone, Java would choose AES-256, and Go the cheaper AES-128.
		"ssl.cipher.suites": "TLS_AES_128_GCM_SHA256,TLS_AES_256_GCM_SHA384,TLS_CHACHA20_POLY1305_SHA256",
	}, client, os.WriteFile(path, store, 0o600)
}
