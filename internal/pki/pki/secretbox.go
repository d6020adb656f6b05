package pki

import (
	"bytes"
	"crypto/rand"

	"golang.org/x/crypto/nacl/secretbox"
)

const nonceSize = 24

// OpenSecret decrypts a value from etcd, if an API server has encrypted it with SecretsKey. After the prefix come a nonce and the box.
func (r Roots) OpenSecret(value []byte) (plain []byte, ok bool) {
	box, ok := bytes.CutPrefix(value, []byte(r.SecretsPrefix()))
	if !ok || len(box) < nonceSize {
		return nil, false
	}
	return secretbox.Open(nil, box[nonceSize:], (*[nonceSize]byte)(box), (*[symmetricKeySize]byte)(r.SecretsKey))
}

// SealSecret encrypts a value as an API server would.
func (r Roots) SealSecret(plain []byte) string {
	var nonce [nonceSize]byte
	rand.Read(nonce[:])
	return r.SecretsPrefix() + string(nonce[:]) + string(secretbox.Seal(nil, plain, &nonce, (*[symmetricKeySize]byte)(r.SecretsKey)))
}
