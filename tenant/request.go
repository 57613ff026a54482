package tenant

import (
	"context"
	"errors"
	"strings"
	"unicode/utf8"
)

var (
	errCommentDisagrees = errors.New("its comment names another tenant than its request does")
	errTwoHeaders       = errors.New("its request names two tenants")
	errNotText          = errors.New("the tenant of its request is not UTF-8 text")
)

type contextKey struct{}

// NewContext returns a context that carries a tenant. The empty string is none.
func NewContext(ctx context.Context, tenant string) context.Context {
	return context.WithValue(ctx, contextKey{}, tenant)
}

// FromContext starts a claim with the tenant that a context carries. Read adds the statement's comments, which must agree.
func (s Sources) FromContext(ctx context.Context) Claim {
	value, _ := ctx.Value(contextKey{}).(string)
	return s.carried(value)
}

// FromHeader is FromContext for an HTTP request. values is its header's Values method.
func (s Sources) FromHeader(values func(name string) []string) Claim {
	if s.header == "" {
		return Claim{}
	}
	var named string
	for _, value := range values(s.header) {
		switch {
		case value == "":
		case named != "" && named != value:
			return Claim{err: errTwoHeaders, carried: true}
		default:
			named = value
		}
	}
	return s.carried(named)
}

func (s Sources) carried(value string) Claim {
	switch {
	case s.settled || value == "":
		return Claim{}
	case !utf8.ValidString(value) || strings.ContainsRune(value, 0):
		return Claim{err: errNotText, carried: true}
	}
	return Claim{value: value, carried: true}
}
