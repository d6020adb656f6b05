package records

import (
	"cmp"
	"time"

	"github.com/skeg-project/skeg/pkg/config"
)

// UnlimitedUses is the Uses of a token that admits any number of workers.
const UnlimitedUses = -1

// UsedByNobody is a UsedBy that no member ID equals. A daemon that knows neither Pool, Uses nor Revoked takes a token with
// this value to be spent, and so cannot admit a node against those fields.
const UsedByNobody = "*"

// Token is a join token, without its secret.
type Token struct {
	Hash    []byte      `json:"hash"`
	Role    config.Role `json:"role"`
	Expires time.Time   `json:"expires"`
	// UsedBy is the ID of the member that joined with the token, or UsedByNobody if Used counts the token's members.
	UsedBy string `json:"usedBy,omitempty"`
	// Pool is the pool of the workers that the token admits.
	Pool string `json:"pool,omitempty"`
	// Uses is how many nodes the token admits. Zero means one.
	Uses    int64 `json:"uses,omitempty"`
	Used    int64 `json:"used,omitempty"`
	Revoked bool  `json:"revoked,omitempty"`
	// Issuer is the ID of the credential that created the token. An earlier release leaves it empty.
	Issuer string `json:"issuer,omitempty"`
}

// TokenState says whether a token admits another node.
type TokenState string

// The states of a token. If several apply, the later one counts.
const (
	TokenValid   TokenState = "valid"
	TokenSpent   TokenState = "spent"
	TokenExpired TokenState = "expired"
	TokenRevoked TokenState = "revoked"
)

// State returns the token's state at a time.
func (t Token) State(now time.Time) TokenState {
	switch {
	case t.Revoked:
		return TokenRevoked
	case now.After(t.Expires):
		return TokenExpired
	case t.Uses != UnlimitedUses && t.Admitted() >= t.Limit():
		return TokenSpent
	}
	return TokenValid
}

// Limit returns how many nodes the token admits, or UnlimitedUses.
func (t Token) Limit() int64 { return cmp.Or(t.Uses, 1) }

// ForMany reports whether the token admits more than one node.
func (t Token) ForMany() bool { return t.Limit() != 1 }

// Admitted returns how many nodes have used the token.
func (t Token) Admitted() int64 {
	if t.UsedBy != "" && t.UsedBy != UsedByNobody {
		return 1
	}
	return t.Used
}

// Use returns the token after a member has used it.
func (t Token) Use(memberID string) Token {
	if t.UsedBy == UsedByNobody {
		t.Used++
	} else {
		t.UsedBy = memberID
	}
	return t
}

// Revoke returns the token after its revocation.
func (t Token) Revoke() Token {
	t.Used = t.Admitted()
	t.UsedBy, t.Revoked = UsedByNobody, true
	return t
}
