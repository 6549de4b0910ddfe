package kafkatest

import (
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// The SASL mechanisms.
const (
	Plain    = "PLAIN"
	Scram256 = "SCRAM-SHA-256"
	Scram512 = "SCRAM-SHA-512"
)

// User is a name and a password for one mechanism.
type User struct{ Mechanism, Name, Password string }

// SASL returns the user as franz-go takes it.
func (u User) SASL() sasl.Mechanism {
	switch u.Mechanism {
	case Scram256:
		return scram.Auth{User: u.Name, Pass: u.Password}.AsSha256Mechanism()
	case Scram512:
		return scram.Auth{User: u.Name, Pass: u.Password}.AsSha512Mechanism()
	default:
		return plain.Auth{User: u.Name, Pass: u.Password}.AsMechanism()
	}
}

// JAAS returns a sasl.jaas.config that a Java client logs in with, and that makes a broker accept the user.
func (u User) JAAS() string {
	if u.Mechanism == Plain {
		return fmt.Sprintf("org.apache.kafka.common.security.plain.PlainLoginModule required username=%q password=%q user_%[1]s=%[2]q;", u.Name, u.Password)
	}
	return fmt.Sprintf("org.apache.kafka.common.security.scram.ScramLoginModule required username=%q password=%q;", u.Name, u.Password)
}

// Upsertion returns a SCRAM user's credential, with a new salt.
func (u User) Upsertion() kmsg.AlterUserSCRAMCredentialsRequestUpsertion {
	number, newHash, salt := int8(1), sha256.New, []byte(rand.Text())
	if u.Mechanism == Scram512 {
		number, newHash = 2, sha512.New
	}
	const iterations = 4096
	salted, _ := pbkdf2.Key(newHash, u.Password, salt, iterations, newHash().Size()) // fails only on a bad length
	return kmsg.AlterUserSCRAMCredentialsRequestUpsertion{Name: u.Name, Mechanism: number, Iterations: iterations, Salt: salt, SaltedPassword: salted}
}

// StoreUser gives the cluster a SCRAM credential.
func (c *Conn) StoreUser(u User) {
	c.t.Helper()
	request := &kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{u.Upsertion()}}
	c.requireNoError("store user "+u.Name, c.Do(request).(*kmsg.AlterUserSCRAMCredentialsResponse).Results[0].ErrorCode)
}

// As logs in, and returns the connection.
func (c *Conn) As(u User) *Conn {
	c.t.Helper()
	if _, err := c.LogIn(1, u); err != nil {
		c.t.Fatalf("log in as %s with %s: %v", u.Name, u.Mechanism, err)
	}
	return c
}

// LogIn makes a handshake of the given version and then authenticates. It returns how long the login lasts, or 0.
func (c *Conn) LogIn(version int16, u User) (time.Duration, error) {
	c.t.Helper()
	if err := kerr.ErrorForCode(c.Do(&kmsg.SASLHandshakeRequest{Version: version, Mechanism: u.Mechanism}).(*kmsg.SASLHandshakeResponse).ErrorCode); err != nil {
		return 0, err
	}
	return c.Authenticate(version, u)
}

// Authenticate is the part of LogIn that follows the handshake. An error says how many messages had been sent.
func (c *Conn) Authenticate(handshakeVersion int16, u User) (time.Duration, error) {
	c.t.Helper()
	session, message, err := u.SASL().Authenticate(c.t.Context(), "")
	var reply kmsg.SASLAuthenticateResponse
	for sent, done := 1, false; err == nil && !done; sent++ {
		if handshakeVersion == 0 {
			c.SendRaw(append(binary.BigEndian.AppendUint32(nil, uint32(len(message))), message...)) //nolint:gosec // a few hundred bytes
			reply.SASLAuthBytes, err = c.ReadFrame()
		} else if reply = *c.Do(&kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: message}).(*kmsg.SASLAuthenticateResponse); reply.ErrorCode != 0 {
			err = fmt.Errorf("%w (%s)", kerr.ErrorForCode(reply.ErrorCode), *reply.ErrorMessage)
		}
		if err != nil {
			return 0, fmt.Errorf("message %d: %w", sent, err)
		}
		done, message, err = session.Challenge(reply.SASLAuthBytes)
	}
	return time.Duration(reply.SessionLifetimeMillis) * time.Millisecond, err
}
