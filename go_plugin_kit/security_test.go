package plugbridge

import (
	"crypto/ed25519"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

var quiet = slog.New(slog.DiscardHandler)

// Only the settings are read here: nothing listens or connects.
func TestSettingsThatAreUnsafeOrIncompleteAreRefusedByName(t *testing.T) {
	for settings, named := range map[string]string{
		"ADDRESS=":                           "PLUGBRIDGE_ADDRESS is not set",
		"ADDRESS=:50051":                     "127.0.0.1:PORT",
		"ADDRESS=192.0.2.1:50051":            "PLUGBRIDGE_INSECURE",
		"ADDRESS=192.0.2.1:50051 INSECURE=1": "<nil>",
		"ADDRESS=[::1]:50051":                "<nil>",
		"ADDRESS=unix:/a TLS_KEY=absent":     "PLUGBRIDGE_TLS_KEY must be the path",
		"ADDRESS=unix:/a TLS_KEY=go.mod":     "not PEM",
		"ADDRESS=unix:/a ISSUER=i":           "PLUGBRIDGE_AUDIENCE",

		"ADDRESS=unix:/a ISSUER=i AUDIENCE=a JWKS_URL=http://192.0.2.1/k": "must be https://",
	} {
		t.Run(settings, func(t *testing.T) {
			for pair := range strings.FieldsSeq(settings) {
				name, value, _ := strings.Cut(pair, "=")
				t.Setenv("PLUGBRIDGE_"+name, value)
			}
			if _, err := readSecurity(quiet); !strings.Contains(fmt.Sprint(err), named) {
				t.Errorf("got %v, want %q", err, named)
			}
		})
	}
}

func newKey(id string) (keySet, token string) {
	private := ed25519.NewKeyFromSeed([]byte(fmt.Sprintf("%32s", id)))
	signer := must(jose.NewSigner(jose.SigningKey{Algorithm: jose.EdDSA, Key: jose.JSONWebKey{Key: private, KeyID: id}}, nil))
	claims := jwt.Claims{Issuer: "i", Audience: jwt.Audience{"a"}, Subject: "ada", Expiry: jwt.NewNumericDate(time.Now().Add(time.Hour))}
	keySet = `{"keys":[{"kty":"unheard of"},` + mustJSON(jose.JSONWebKey{Key: private.Public(), KeyID: id}) + `]}`
	return keySet, must(jwt.Signed(signer).Claims(claims).Serialize())
}

func TestKeysAreFetchedSparinglyAndOutliveAnOutageForAWhile(t *testing.T) {
	keySet, token := newKey("one")
	_, stranger := newKey("two")
	var fetches atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if fetches.Add(1) == 1 {
			fmt.Fprint(w, keySet)
		}
	}))
	defer server.Close()
	v := &verifier{location: must(url.Parse(server.URL)), issuer: "i", audience: "a", log: quiet}
	age := func(by time.Duration) {
		v.mu.Lock()
		defer v.mu.Unlock()
		v.fetchedAt, v.triedAt = v.fetchedAt.Add(-by), v.triedAt.Add(-by)
	}

	equal(t, must(v.verify(t.Context(), token)).Subject, "ada")
	_, err := v.verify(t.Context(), stranger)
	equal(t, fmt.Sprint(err), "the token is signed by an unknown key")
	equal(t, fetches.Load(), 1)

	age(2 * keyRefreshAge)
	equal(t, must(v.verify(t.Context(), token)).Subject, "ada")
	age(keyStaleAge)
	_, err = v.verify(t.Context(), token)
	equal(t, err, errKeysUnavailable)
}

func TestKeysMayComeFromAFile(t *testing.T) {
	keySet, token := newKey("one")
	path := filepath.Join(t.TempDir(), "keys.json")
	equal(t, os.WriteFile(path, []byte(keySet), 0o600), nil)
	v := &verifier{location: must(url.Parse("file://" + path)), issuer: "i", audience: "a", log: quiet}
	equal(t, must(v.verify(t.Context(), token)).Subject, "ada")
}

func TestARedirectMayNotLeadToPlainHTTPElsewhere(t *testing.T) {
	for hop, allowed := range map[[2]string]bool{
		{"https://a.test", "https://b.test"}: true,
		{"http://a.test", "http://a.test/k"}: true,
		{"http://a.test", "http://b.test"}:   false,
		{"https://a.test", "http://a.test"}:  false,
	} {
		err := checkRedirect(&http.Request{URL: must(url.Parse(hop[1]))}, []*http.Request{{URL: must(url.Parse(hop[0]))}})
		equal(t, err == nil, allowed)
	}
}
