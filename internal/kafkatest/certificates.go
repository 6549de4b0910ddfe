package kafkatest

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// Authority is a certificate authority that lasts for one test.
type Authority struct{ *Identity }

// Identity is a key and its certificate.
type Identity struct {
	t           testing.TB
	Key         crypto.Signer
	Certificate *x509.Certificate
	issuer      *Identity // nil for a root
}

// NewAuthority returns a root that nothing trusts yet.
func NewAuthority(t testing.TB) Authority {
	return Authority{issue(t, nil, "root "+rand.Text(), asAuthority)}
}

// Intermediate returns an authority below this one.
func (a Authority) Intermediate() Authority {
	return Authority{issue(a.t, a.Identity, "intermediate "+rand.Text(), asAuthority)}
}

func asAuthority(c *x509.Certificate) {
	c.IsCA, c.BasicConstraintsValid, c.KeyUsage = true, true, x509.KeyUsageCertSign
}

// Issue returns an identity with the subject CN=name, for a client or for a server on localhost or
// 127.0.0.1. The edits change its certificate before that is signed.
func (a Authority) Issue(name string, edits ...func(*x509.Certificate)) *Identity {
	return issue(a.t, a.Identity, name, edits...)
}

func issue(t testing.TB, issuer *Identity, name string, edits ...func(*x509.Certificate)) *Identity {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		DNSNames: []string{"localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, KeyUsage: x509.KeyUsageDigitalSignature,
	}
	for _, edit := range edits {
		edit(template)
	}
	parent, signer := template, crypto.Signer(key)
	if issuer != nil {
		parent, signer = issuer.Certificate, issuer.Key
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	check(t, err)
	certificate, err := x509.ParseCertificate(der)
	check(t, err)
	return &Identity{t: t, Key: key, Certificate: certificate, issuer: issuer}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// chain returns the certificate and its issuers, short of the root.
func (id *Identity) chain() [][]byte {
	chain := [][]byte{id.Certificate.Raw}
	for above := id.issuer; above != nil && above.issuer != nil; above = above.issuer {
		chain = append(chain, above.Certificate.Raw)
	}
	return chain
}

// ChainPEM returns the certificate and its issuers, short of the root.
func (id *Identity) ChainPEM() (text string) {
	for _, der := range id.chain() {
		text += string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	}
	return text
}

// KeyPEM returns the key as unencrypted PKCS#8.
func (id *Identity) KeyPEM() string {
	der, err := x509.MarshalPKCS8PrivateKey(id.Key)
	check(id.t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))
}

// KeyStore writes the key and the chain to a new PEM file, and returns its path.
func (id *Identity) KeyStore() string { return id.write(id.KeyPEM() + id.ChainPEM()) }

// TrustStore writes the authority's certificate to a new PEM file, and returns its path.
func (a Authority) TrustStore() string { return a.write(a.ChainPEM()) }

func (id *Identity) write(text string) string {
	path := filepath.Join(id.t.TempDir(), "store.pem")
	check(id.t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// Settings returns, as name=value, the ssl.* settings of a broker or a Java client that trusts this
// authority and has the given identity, if that is not nil.
func (a Authority) Settings(id *Identity) []string {
	settings := []string{"ssl.truststore.type=PEM", "ssl.truststore.location=" + a.TrustStore()}
	if id != nil {
		settings = append(settings, "ssl.keystore.type=PEM", "ssl.keystore.location="+id.KeyStore())
	}
	return settings
}

// Config is Settings for either end in Go. A client shows its certificate whichever authorities are asked for.
func (a Authority) Config(id *Identity) *tls.Config {
	pool := x509.NewCertPool()
	pool.AddCert(a.Certificate)
	config := &tls.Config{RootCAs: pool, ClientCAs: pool, ServerName: "localhost"}
	if id != nil {
		config.Certificates = []tls.Certificate{{Certificate: id.chain(), PrivateKey: id.Key}}
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &config.Certificates[0], nil }
	}
	return config
}

// DialTLS is Dial with TLS. The handshake is part of the first request.
func DialTLS(t testing.TB, addr string, config *tls.Config) *Conn {
	t.Helper()
	c := Dial(t, addr)
	check(t, c.socket.SetDeadline(time.Now().Add(Patience)))
	c.socket = tls.Client(c.socket, config)
	return c
}
