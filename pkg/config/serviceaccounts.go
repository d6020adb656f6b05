package config

// KeyType is the algorithm of a key.
type KeyType string

// The key types.
const (
	KeyTypeECDSA KeyType = "ecdsa"
	KeyTypeRSA   KeyType = "rsa"
)

// ServiceAccounts adjusts the tokens of service accounts.
type ServiceAccounts struct {
	// KeyType is the type of the key that signs tokens: `ecdsa` gives ES256, and `rsa` gives RS256. If it is unset, it is `ecdsa`, or
	// the type of an `sa.key` that you have brought. A change [rotates the key](certificates.md#the-service-account-key).
	KeyType KeyType `json:"keyType,omitempty"`
}
