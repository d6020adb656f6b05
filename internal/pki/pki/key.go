package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"

	"github.com/skeg-project/skeg/pkg/config"
)

const (
	// minRSABits is also the size of the RSA keys that skeg generates. Go's TLS refuses a key of more than maxRSABits.
	minRSABits, maxRSABits = 2048, 8192
	minCurveBits           = 256
)

// privateKey is a key, both parsed and as PEM. The PEM is SEC 1 or PKCS #1, whatever the key was read from.
type privateKey struct {
	signer crypto.Signer
	kind   config.KeyType
	pem    string
}

func newKey() (privateKey, error) { return newKeyOf(config.KeyTypeECDSA) }

func newKeyOf(kind config.KeyType) (_ privateKey, err error) {
	var signer crypto.Signer
	if kind == config.KeyTypeRSA {
		signer, err = rsa.GenerateKey(rand.Reader, minRSABits)
	} else {
		signer, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	}
	if err != nil {
		return privateKey{}, fmt.Errorf("generate key: %w", err)
	}
	return encodeKey(signer)
}

func parseKey(text string) (privateKey, error) {
	block, _ := pem.Decode([]byte(text))
	if block == nil {
		return privateKey{}, errors.New("the key is not PEM")
	}
	return decodeKey(block)
}

func decodeKey(block *pem.Block) (_ privateKey, err error) {
	var parsed crypto.PrivateKey
	switch block.Type {
	case "EC PRIVATE KEY":
		parsed, err = x509.ParseECPrivateKey(block.Bytes)
	case "RSA PRIVATE KEY":
		parsed, err = x509.ParsePKCS1PrivateKey(block.Bytes)
	case "PRIVATE KEY":
		parsed, err = x509.ParsePKCS8PrivateKey(block.Bytes)
	default:
		err = fmt.Errorf("%q is not PKCS #1, SEC 1 or PKCS #8", block.Type)
	}
	if err != nil {
		return privateKey{}, fmt.Errorf("parse key: %w", err)
	}
	// Encoding the key again drops any damage that the parser ignored.
	return encodeKey(parsed)
}

func encodeKey(key crypto.PrivateKey) (privateKey, error) {
	switch key := key.(type) {
	case *ecdsa.PrivateKey:
		if key.Params().BitSize < minCurveBits {
			return privateKey{}, fmt.Errorf("the curve %s is too weak; use P-256, P-384 or P-521", key.Params().Name)
		}
		der, err := x509.MarshalECPrivateKey(key)
		return privateKey{key, config.KeyTypeECDSA, encodePEM("EC PRIVATE KEY", der)}, err
	case *rsa.PrivateKey:
		if bits := key.N.BitLen(); bits < minRSABits || bits > maxRSABits {
			return privateKey{}, fmt.Errorf("the RSA key has %d bits, and must have from %d to %d", bits, minRSABits, maxRSABits)
		}
		return privateKey{key, config.KeyTypeRSA, encodePEM("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(key))}, nil
	default:
		return privateKey{}, errors.New("the key is neither RSA nor ECDSA")
	}
}

func (k privateKey) matches(cert *x509.Certificate) bool { return k.has(cert.PublicKey) }

func (k privateKey) has(public crypto.PublicKey) bool {
	return k.signer.Public().(interface{ Equal(crypto.PublicKey) bool }).Equal(public)
}

func (k privateKey) publicPEM() (string, error) {
	der, err := x509.MarshalPKIXPublicKey(k.signer.Public())
	if err != nil {
		return "", fmt.Errorf("encode public key: %w", err)
	}
	return encodePEM("PUBLIC KEY", der), nil
}

// typeOf returns the type of a key that is PEM, or "" if it is missing or damaged.
func typeOf(key string) config.KeyType {
	parsed, _ := parseKey(key)
	return parsed.kind
}
