package azureconf

import "strings"

// UsesCredentialChain reports whether the account is reached with an identity,
// and not with a connection string.
func (a Account) UsesCredentialChain() bool { return a.connectionString == "" }

// SharedKey returns the storage account's name and key from the connection
// string. Either is empty if it is not there.
func (a Account) SharedKey() (name, key string) {
	for field := range strings.SplitSeq(a.connectionString, ";") {
		switch label, value, _ := strings.Cut(field, "="); strings.ToLower(strings.TrimSpace(label)) {
		case "accountname":
			name = value
		case "accountkey":
			key = value
		}
	}
	return name, key
}
