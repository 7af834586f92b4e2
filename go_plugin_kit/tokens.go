package plugbridge

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

const (
	// Keys are fetched again after this long, so a withdrawn key stops working within it.
	keyRefreshAge = 5 * time.Minute
	// While the key set cannot be fetched, the old keys serve for this long.
	keyStaleAge = time.Hour
	// Tokens with made-up key ids must not turn into as many fetches.
	minFetchInterval = 2 * time.Second
	// These bound what a broken key server can cost.
	fetchTimeout   = 5 * time.Second
	maxKeySetBytes = 1 << 20
	maxRedirects   = 10
	// For clocks that disagree.
	clockLeeway = 10 * time.Second
)

// Public-key algorithms only: with HMAC, anyone could sign with the published key.
var algorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512,
	jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
}

var (
	errKeysUnavailable = errors.New("the keys that sign tokens cannot be fetched")
	errInvalidToken    = errors.New("the token is not valid")
)

type tokenClaims struct {
	jwt.Claims
	Tenant string `json:"tenant"`
	Scope  string `json:"scope"`
}

// A verifier checks the bridge's tokens against its published key set.
type verifier struct {
	location         *url.URL
	issuer, audience string
	log              *slog.Logger

	mu                 sync.Mutex
	keys               []jose.JSONWebKey
	fetchedAt, triedAt time.Time
	fetching           chan struct{} // Closed when the fetch ends; nil while there is none.
}

// verify's errors have fixed texts, which never quote the token.
func (v *verifier) verify(ctx context.Context, text string) (*tokenClaims, error) {
	token, err := jwt.ParseSigned(text, algorithms)
	if err != nil {
		return nil, errInvalidToken
	}
	keys, err := v.keysNamed(ctx, token.Headers[0].KeyID)
	if err != nil {
		return nil, err
	}
	for _, key := range keys {
		var claims tokenClaims
		if token.Claims(key.Key, &claims) == nil {
			return &claims, v.checkClaims(claims.Claims)
		}
	}
	return nil, errInvalidToken
}

func (v *verifier) checkClaims(claims jwt.Claims) error {
	err := claims.ValidateWithLeeway(jwt.Expected{Issuer: v.issuer, AnyAudience: jwt.Audience{v.audience}}, clockLeeway)
	switch {
	case errors.Is(err, jwt.ErrExpired):
		return errors.New("the token has expired")
	case errors.Is(err, jwt.ErrInvalidAudience):
		return errors.New("the token is for another audience")
	case errors.Is(err, jwt.ErrInvalidIssuer):
		return errors.New("the token is from another issuer")
	case err != nil:
		return errInvalidToken
	case claims.Expiry == nil:
		return errors.New("the token has no exp claim")
	case claims.Subject == "":
		return errors.New("the token has no sub claim")
	}
	return nil
}

// keysNamed waits for a fetch only if it has no key to offer. A token with no key id may match any key.
func (v *verifier) keysNamed(ctx context.Context, id string) ([]jose.JSONWebKey, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	keys := v.usable(id)
	wanted := keys == nil || time.Since(v.fetchedAt) > keyRefreshAge
	if wanted && v.fetching == nil && time.Since(v.triedAt) > minFetchInterval {
		v.fetching = make(chan struct{})
		go v.fetch()
	}
	if fetching := v.fetching; keys == nil && fetching != nil {
		v.mu.Unlock()
		select {
		case <-fetching:
		case <-ctx.Done():
		}
		v.mu.Lock()
		keys = v.usable(id)
	}
	switch {
	case keys != nil:
		return keys, nil
	case v.fetching != nil || v.triedAt.After(v.fetchedAt):
		return nil, errKeysUnavailable
	}
	return nil, errors.New("the token is signed by an unknown key")
}

func (v *verifier) usable(id string) []jose.JSONWebKey {
	var keys []jose.JSONWebKey
	for _, key := range v.keys {
		if time.Since(v.fetchedAt) < keyStaleAge && (id == "" || id == key.KeyID) {
			keys = append(keys, key)
		}
	}
	return keys
}

func (v *verifier) fetch() {
	keys, err := downloadKeys(v.location)
	if err != nil {
		v.log.Warn("cannot fetch the key set", "error", err)
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.triedAt = time.Now()
	if err == nil {
		v.keys, v.fetchedAt = keys, v.triedAt
	}
	close(v.fetching)
	v.fetching = nil
}

func downloadKeys(location *url.URL) ([]jose.JSONWebKey, error) {
	body, err := openKeySet(location)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	var set struct{ Keys []json.RawMessage }
	if err := json.NewDecoder(io.LimitReader(body, maxKeySetBytes)).Decode(&set); err != nil {
		return nil, err
	}
	// Read one at a time, so that a key of an unknown type does not spoil the others.
	var keys []jose.JSONWebKey
	for _, text := range set.Keys {
		var key jose.JSONWebKey
		if key.UnmarshalJSON(text) == nil && key.IsPublic() && (key.Use == "" || key.Use == "sig") {
			keys = append(keys, key)
		}
	}
	if keys == nil {
		return nil, errors.New("it holds no public key for signatures")
	}
	return keys, nil
}

func openKeySet(location *url.URL) (io.ReadCloser, error) {
	if location.Scheme == "file" {
		return os.Open(location.Path)
	}
	transport := &http.Transport{DisableKeepAlives: true}
	// Plain HTTP is allowed only on a trusted network, so it must not go through the environment's proxy.
	if location.Scheme == "https" {
		transport.Proxy = http.ProxyFromEnvironment
	}
	client := http.Client{Transport: transport, Timeout: fetchTimeout, CheckRedirect: checkRedirect}
	response, err := client.Get(location.String())
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		response.Body.Close()
		return nil, fmt.Errorf("its address answered %s", response.Status)
	}
	return response.Body, nil
}

// checkRedirect allows a redirect only to HTTPS, or within one plain-HTTP host. Anyone on the path of
// another hop could swap the keys.
func checkRedirect(next *http.Request, earlier []*http.Request) error {
	from, to := earlier[len(earlier)-1].URL, next.URL
	samePlainHost := from.Scheme == "http" && to.Scheme == "http" && from.Hostname() == to.Hostname()
	if to.Scheme != "https" && !samePlainHost {
		return fmt.Errorf("its address redirects to %s at %q, where the keys could be swapped; "+
			"configure an address that serves them over HTTPS", to.Scheme, to.Hostname())
	}
	if len(earlier) > maxRedirects {
		return errors.New("its address redirects too many times")
	}
	return nil
}
