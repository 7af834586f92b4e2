package plugbridge

import (
	"bytes"
	"context"
	"crypto/subtle"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	pb "plugbridge.invalid/plugbridge/internal/plugbridgev1"
)

// security says who may call a plugin: where it listens, its TLS, the launch secret and the bridge's tokens.
type security struct {
	network, address string
	secret           string
	tls              *tls.Config // Nil for plaintext.
	verifier         *verifier   // Nil if tokens are not checked.
}

func setting(name string) string { return os.Getenv("PLUGBRIDGE_" + name) }

// readSecurity reads the PLUGBRIDGE_* variables, and fails for any that the plugin cannot serve with.
func readSecurity(log *slog.Logger) (*security, error) {
	s := &security{secret: setting("SECRET")}
	insecure := setting("INSECURE") == "1" || strings.EqualFold(setting("INSECURE"), "true")
	isLocal, err := s.readAddress(setting("ADDRESS"))
	if err != nil {
		return nil, err
	}
	if s.tls, err = readTLS(); err != nil {
		return nil, err
	}
	if s.verifier, err = readVerifier(insecure, log); err != nil {
		return nil, err
	}
	protected := s.tls != nil && (s.tls.ClientCAs != nil || s.verifier != nil)
	if !isLocal && !protected && !insecure {
		return nil, fmt.Errorf("PLUGBRIDGE_ADDRESS is %q, which is not a loopback address, and a plugin believes "+
			"what it is told about its caller. Set PLUGBRIDGE_TLS_CERT and PLUGBRIDGE_TLS_KEY, with "+
			"PLUGBRIDGE_TLS_CLIENT_CA or PLUGBRIDGE_JWKS_URL; or PLUGBRIDGE_INSECURE=1 if you trust "+
			"everyone on the network", s.address)
	}
	return s, nil
}

func (s *security) readAddress(address string) (isLocal bool, err error) {
	if address == "" {
		return false, errors.New("PLUGBRIDGE_ADDRESS is not set. This is a plugbridge plugin: let the bridge start it " +
			"(plugbridge list), or run it by itself with PLUGBRIDGE_ADDRESS=127.0.0.1:50051")
	}
	if path, ok := strings.CutPrefix(address, "unix:"); ok && path != "" {
		s.network, s.address = "unix", path
		return true, nil
	}
	host, port, err := net.SplitHostPort(address)
	number, portErr := strconv.ParseUint(port, 10, 16)
	if err != nil || portErr != nil || host == "" || number == 0 {
		return false, fmt.Errorf(`PLUGBRIDGE_ADDRESS is %q; it must be "unix:/path" or "127.0.0.1:PORT"`, address)
	}
	s.network, s.address = "tcp", address
	return isLoopback(host), nil
}

func isLoopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return host == "localhost" || (err == nil && ip.IsLoopback())
}

func readTLS() (*tls.Config, error) {
	files := map[string][]byte{}
	for _, name := range []string{"TLS_CERT", "TLS_KEY", "TLS_CLIENT_CA"} {
		if setting(name) == "" {
			continue
		}
		content, err := os.ReadFile(setting(name))
		if err != nil {
			// Unwrapped, it does not quote the variable, which may hold a key by mistake.
			return nil, fmt.Errorf("PLUGBRIDGE_%s must be the path of a PEM file: %w", name, errors.Unwrap(err))
		}
		if !bytes.Contains(content, []byte("-----BEGIN")) {
			return nil, fmt.Errorf("PLUGBRIDGE_%s names a file that is not PEM", name)
		}
		files[name] = content
	}
	if len(files) == 0 {
		return nil, nil
	}
	if files["TLS_CERT"] == nil || files["TLS_KEY"] == nil {
		return nil, errors.New("TLS needs both PLUGBRIDGE_TLS_CERT and PLUGBRIDGE_TLS_KEY")
	}
	certificate, err := tls.X509KeyPair(files["TLS_CERT"], files["TLS_KEY"])
	if err != nil {
		return nil, fmt.Errorf("PLUGBRIDGE_TLS_CERT and PLUGBRIDGE_TLS_KEY must be a certificate and its key: %w", err)
	}
	config := &tls.Config{Certificates: []tls.Certificate{certificate}}
	if files["TLS_CLIENT_CA"] != nil {
		config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool()
		if !config.ClientCAs.AppendCertsFromPEM(files["TLS_CLIENT_CA"]) {
			return nil, errors.New("PLUGBRIDGE_TLS_CLIENT_CA names a file that holds no certificate")
		}
	}
	return config, nil
}

func readVerifier(insecure bool, log *slog.Logger) (*verifier, error) {
	location, issuer, audience := setting("JWKS_URL"), setting("ISSUER"), setting("AUDIENCE")
	if location+issuer+audience == "" {
		return nil, nil
	}
	if location == "" || issuer == "" || audience == "" {
		return nil, errors.New("checking the bridge's tokens needs PLUGBRIDGE_JWKS_URL, PLUGBRIDGE_ISSUER, and " +
			"PLUGBRIDGE_AUDIENCE, which is this plugin's id in the bridge's configuration")
	}
	keys, err := url.Parse(location)
	if err == nil {
		onTrustedNetwork := keys.Scheme == "http" && (insecure || isLoopback(keys.Hostname()))
		if keys.Scheme == "https" || keys.Scheme == "file" || onTrustedNetwork {
			return &verifier{location: keys, issuer: issuer, audience: audience, log: log}, nil
		}
	}
	return nil, errors.New("PLUGBRIDGE_JWKS_URL must be https://, file://, or http:// on loopback")
}

// claimsKey is where an RPC's context holds the claims of its verified token.
type claimsKey struct{}

// authenticate checks an RPC's secret and token. It returns the context for checkCaller, or a gRPC status.
func (s *security) authenticate(ctx context.Context) (context.Context, error) {
	header := func(name string) string { return strings.Join(metadata.ValueFromIncomingContext(ctx, name), ",") }
	if s.secret != "" && subtle.ConstantTimeCompare([]byte(header("plugbridge-secret")), []byte(s.secret)) != 1 {
		return nil, status.Error(codes.Unauthenticated, "plugbridge-secret is missing or wrong")
	}
	if s.verifier == nil {
		return ctx, nil
	}
	claims, err := s.verifier.verify(ctx, strings.TrimPrefix(header("authorization"), "Bearer "))
	if errors.Is(err, errKeysUnavailable) {
		return nil, status.Error(codes.Unavailable, err.Error())
	}
	if err != nil {
		return nil, status.Errorf(codes.Unauthenticated, "the bridge's token is refused: %v", err)
	}
	return context.WithValue(ctx, claimsKey{}, claims), nil
}

// checkCaller returns a gRPC status unless the RPC's token names this caller. A token for Describe has no
// tenant, so it names nobody.
func (s *security) checkCaller(ctx context.Context, caller *pb.Caller) error {
	if s.verifier == nil {
		return nil
	}
	claims := ctx.Value(claimsKey{}).(*tokenClaims)
	granted := strings.Fields(claims.Scope)
	exceeds := slices.ContainsFunc(caller.Scopes, func(scope string) bool { return !slices.Contains(granted, scope) })
	if exceeds || claims.Tenant == "" || claims.Tenant != caller.TenantId || claims.Subject != caller.UserId {
		return status.Error(codes.PermissionDenied, "the bridge's token is not for this caller")
	}
	return nil
}
