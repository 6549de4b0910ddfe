package sasl

import (
	"bytes"
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha3"
	"crypto/sha512"
	"encoding/binary"
	"hash"
	"sync"
)

// Kafka's bounds on a SCRAM credential's iterations.
const (
	MinIterations = 4096
	MaxIterations = 16384
)

// Kafka's tools write a salt as this many digits of base 36.
const (
	saltDigits = "0123456789abcdefghijklmnopqrstuvwxyz"
	saltLength = 25
)

// Credential lets a server check a SCRAM password, and nobody present it.
type Credential struct {
	Salt, StoredKey, ServerKey []byte
	Iterations                 int32
}

func (m Mechanism) newHash() hash.Hash {
	if m == ScramSHA512 {
		return sha512.New()
	}
	return sha256.New()
}

// KeyBytes returns the length of a SCRAM mechanism's keys and salted passwords.
func (m Mechanism) KeyBytes() int { return m.newHash().Size() }

func (m Mechanism) digest(data []byte) []byte {
	h := m.newHash()
	h.Write(data)
	return h.Sum(nil)
}

func (m Mechanism) sign(key []byte, text string) []byte {
	mac := hmac.New(m.newHash, key)
	mac.Write([]byte(text))
	return mac.Sum(nil)
}

// NewCredential derives the keys of RFC 5802.
func NewCredential(m Mechanism, salt, saltedPassword []byte, iterations int32) Credential {
	return Credential{bytes.Clone(salt), m.digest(m.sign(saltedPassword, "Client Key")), m.sign(saltedPassword, "Server Key"), iterations}
}

// ownDecoyKey serves until the cluster has one.
var ownDecoyKey = sync.OnceValue(func() []byte { return []byte(rand.Text()) })

// credential never fails. A user who has none in the store gets a decoy, which no password matches.
func (s *Server) credential(m Mechanism, user string) (c Credential, isStored bool) {
	var store Store
	if s.Stored != nil {
		store = s.Stored()
	}
	c = decoy(store, m, user) // for all users, so that all take as long
	if store != nil {
		if stored, ok := store.Credential(m, user); ok {
			return stored, true
		}
	}
	return c, false
}

// derive gives a decoy the keys of the user's configured password, if there is one. The first time is slow, so
// it must wait for the proof: a slow challenge would show that the user exists.
func (s *Server) derive(m Mechanism, user string, c Credential) (_ Credential, known bool) {
	password, known := s.Configured[m][user]
	if !known {
		return c, false
	}
	type derivation struct {
		mechanism  Mechanism
		user, salt string
		iterations int32
	}
	key := derivation{m, user, string(c.Salt), c.Iterations}
	if derived, ok := s.derived.Load(key); ok {
		return derived.(Credential), true
	}
	salted, err := pbkdf2.Key(m.newHash, password, c.Salt, int(c.Iterations), m.KeyBytes())
	if err != nil {
		return c, false
	}
	c = NewCredential(m, c.Salt, salted, c.Iterations)
	s.derived.Store(key, c)
	return c, true
}

// decoy has the same salt at each try and on each node, and the looks of some real credential.
func decoy(store Store, m Mechanism, user string) Credential {
	key := ownDecoyKey()
	if store != nil && len(store.DecoyKey()) > 0 {
		key = store.DecoyKey()
	}
	seed := m.sign(key, user)
	model := Credential{Salt: bytes.Repeat([]byte{'0'}, saltLength), Iterations: MinIterations}
	if store != nil {
		if sample, ok := store.Sample(m, binary.BigEndian.Uint32(seed)); ok {
			model = sample
		}
	}
	salt := sha3.SumSHAKE256(seed, len(model.Salt))
	if len(bytes.Trim(model.Salt, saltDigits)) == 0 {
		for i := range salt {
			salt[i] = saltDigits[int(salt[i])%len(saltDigits)]
		}
	}
	return Credential{Salt: salt, StoredKey: seed, ServerKey: seed, Iterations: model.Iterations}
}
