package server

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"

	"github.com/bqferry/bqferry/internal/pipeline"
	"github.com/bqferry/bqferry/internal/secret"
)

// Config is the config's `server` key.
type Config struct {
	Listen string `yaml:"listen"`
	Auth   Auth   `yaml:"auth"`
}

// Auth says who may call. With both Token and OIDC, either will do.
type Auth struct {
	Token secret.Secret `yaml:"token"`
	OIDC  *OIDC         `yaml:"oidc"`
	// Platform says that something in front of the server checks callers.
	Platform bool `yaml:"platform"`
}

// OIDC accepts identity tokens, such as those that Cloud Scheduler and Pub/Sub send.
type OIDC struct {
	Audience string   `yaml:"audience"`
	Emails   []string `yaml:"emails"`
	Issuer   string   `yaml:"issuer"`
}

// UnmarshalText reads the short form, `auth: platform`.
func (a *Auth) UnmarshalText(text []byte) error {
	if a.Platform = string(text) == "platform"; !a.Platform {
		return errors.New("write `platform`, `{token: ...}` or `{oidc: {audience: ..., emails: [...]}}`")
	}
	return nil
}

func (a *Auth) isZero() bool { return a.Token.IsZero() && a.OIDC == nil && !a.Platform }

// Resolve validates the config. A token's file is relative to dir.
func (c *Config) Resolve(dir string) error {
	if _, _, err := net.SplitHostPort(c.Listen); err != nil && c.Listen != "" {
		return pipeline.BadKey("listen", "write a host and a port, as in 127.0.0.1:8080 or :8080")
	}
	a := &c.Auth
	if err := a.Token.Resolve(dir); err != nil {
		return &pipeline.KeyError{Key: "auth.token", Err: err}
	}
	switch {
	case a.Platform && (!a.Token.IsZero() || a.OIDC != nil):
		return pipeline.BadKey("auth.platform", "lets every caller in, so it cannot be combined with token or oidc")
	case a.OIDC == nil:
	case a.OIDC.Audience == "":
		return pipeline.BadKey("auth.oidc.audience", "is required; it is usually the service's URL")
	case len(a.OIDC.Emails) == 0:
		return pipeline.BadKey("auth.oidc.emails", "is required, since anyone can get a token for any audience")
	case a.OIDC.Issuer == "":
		a.OIDC.Issuer = "https://accounts.google.com"
	}
	return nil
}

// ErrNeedsAuth is Listen's answer for an address that others can reach, if there is no Auth.
var ErrNeedsAuth = errors.New("other machines could reach it, so the config needs server.auth: " +
	"`{token: ...}`, `{oidc: ...}`, or `platform` if something in front checks callers")

// Listen opens an address, unless that would let anyone start runs.
func Listen(address string, auth Auth) (net.Listener, error) {
	if _, _, err := net.SplitHostPort(address); err == nil && auth.isZero() && !isLoopback(address) {
		return nil, fmt.Errorf("cannot listen on %s: %w", address, ErrNeedsAuth)
	}
	return net.Listen("tcp", address)
}

func isLoopback(host string) bool {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	ip, err := netip.ParseAddr(strings.Trim(host, "[]"))
	return strings.EqualFold(host, "localhost") || err == nil && ip.IsLoopback()
}

// gate admits requests.
type gate struct {
	auth    Auth
	origins http.CrossOriginProtection

	mu       sync.Mutex
	verifier *oidc.IDTokenVerifier
}

var errNoCredentials = refuse(http.StatusUnauthorized, "send a valid token, as Authorization: Bearer TOKEN")

func (g *gate) admit(r *http.Request) error {
	if g.origins.Check(r) != nil {
		return refuse(http.StatusForbidden, "a page from another origin cannot start runs")
	}
	switch {
	case g.auth.Platform:
		return nil
	case g.auth.isZero():
		// A page from elsewhere can point its own name at 127.0.0.1, and so pass for the same origin.
		if !isLoopback(r.Host) {
			return refuse(http.StatusForbidden, "without server.auth, address the server as localhost or 127.0.0.1")
		}
		return nil
	}
	presented := credential(r)
	if presented == "" {
		return errNoCredentials
	}
	if !g.auth.Token.IsZero() {
		token, err := g.auth.Token.Read(r.Context())
		if err != nil {
			return fmt.Errorf("read server.auth.token: %w", err)
		}
		want, got := sha256.Sum256([]byte(strings.TrimSpace(token))), sha256.Sum256([]byte(presented))
		if subtle.ConstantTimeCompare(want[:], got[:]) == 1 {
			return nil
		}
	}
	if g.auth.OIDC == nil {
		return errNoCredentials
	}
	return g.admitIdentity(r.Context(), presented)
}

// credential returns the bearer token, or the password that a browser has asked its user for.
func credential(r *http.Request) string {
	if _, password, ok := r.BasicAuth(); ok {
		return strings.TrimSpace(password)
	}
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token)
	}
	return ""
}

func (g *gate) admitIdentity(ctx context.Context, presented string) error {
	verifier, err := g.discover(ctx)
	if err != nil {
		return fmt.Errorf("reach server.auth.oidc.issuer: %w", err)
	}
	token, err := verifier.Verify(ctx, presented)
	if err != nil {
		return refuse(http.StatusUnauthorized, "the token has expired, or its signature, issuer or audience is wrong")
	}
	var claims struct {
		Email    string `json:"email"`
		Verified bool   `json:"email_verified"`
	}
	listed := func(email string) bool { return strings.EqualFold(email, claims.Email) }
	if token.Claims(&claims) != nil || !claims.Verified || !slices.ContainsFunc(g.auth.OIDC.Emails, listed) {
		return refuse(http.StatusForbidden, "the token's e-mail address is not verified, or not in server.auth.oidc.emails")
	}
	return nil
}

// discover asks the issuer for its keys on first use, so that its outage cannot stop the streams from starting.
func (g *gate) discover(ctx context.Context) (*oidc.IDTokenVerifier, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.verifier == nil {
		provider, err := oidc.NewProvider(oidc.ClientContext(ctx, &http.Client{Timeout: 10 * time.Second}), g.auth.OIDC.Issuer)
		if err != nil {
			return nil, err
		}
		g.verifier = provider.Verifier(&oidc.Config{ClientID: g.auth.OIDC.Audience})
	}
	return g.verifier, nil
}
