package libsqlsession

import (
	"crypto/sha256"
	"encoding/base64"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/hrana"
)

const batonPrefix = "fp1."

// A baton is the server's, and all that the proxy knows of its stream. The client carries it,
// so any copy of the proxy can serve the stream's next request.
//
// It needs no signature. A text in it is fenced each time that it runs, like any that the client sends,
// and the server stores no text that can write. The rest only says which facts may be shared.
type baton struct {
	Server string `json:"b"`
	// Database is a digest of the key of the database on which the stream was opened.
	Database []byte      `json:"d"`
	State    streamState `json:"s,omitzero"`
	Texts    storedTexts `json:"t,omitempty"`
}

func digestOf(databaseKey string) []byte {
	sum := sha256.Sum256([]byte(databaseKey))
	return sum[:9]
}

// errBaton is worded as sqld has it.
const errBaton = hrana.Violation("Received an invalid baton")

// unwrapBaton refuses a baton of the server's own, whose stream may have stored texts that the proxy has not seen.
func unwrapBaton(wrapped string) (*baton, error) {
	encoded, isOurs := strings.CutPrefix(wrapped, batonPrefix)
	data, err := base64.RawURLEncoding.DecodeString(encoded)
	var b baton
	if !isOurs || err != nil || hrana.DecodeStrictly(data, &b) != nil || b.Server == "" {
		return nil, errBaton
	}
	return &b, nil
}

// server returns nil for a stream that is yet to be opened.
func (b *baton) server() *string {
	if b.Server == "" {
		return nil
	}
	return &b.Server
}

// wrap returns what the client gets for the server's next baton, which is nil once the stream has ended.
func (b *baton) wrap(server *string) *string {
	if server == nil {
		return nil
	}
	b.Server = *server
	return new(batonPrefix + base64.RawURLEncoding.EncodeToString(hrana.Encode(b)))
}
