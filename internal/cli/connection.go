package cli

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/fenceproxy/fenceproxy/policy"
)

// A connectionPolicy gives the policy that a client would get on the listener which --listener names.
type connectionPolicy func(p *policy.Policy, protocol policy.Protocol, c policy.Connection) (*policy.Policy, error)

func listenerFlag(cmd *cobra.Command) connectionPolicy {
	listen := cmd.Flags().String("listener", "", "take the mode and opaque of the listener on this `ADDRESS` (default: the protocol's first)")
	return func(p *policy.Policy, protocol policy.Protocol, c policy.Connection) (*policy.Policy, error) {
		at := slices.IndexFunc(p.Listeners, func(l policy.Listener) bool {
			return l.Listen == *listen || *listen == "" && l.Protocol == protocol
		})
		if at < 0 && *listen != "" {
			return nil, fmt.Errorf("--listener: no [[listener]] has listen = %q", *listen)
		}
		if at >= 0 {
			c.Listener = p.Listeners[at]
		}
		return p.For(c), nil
	}
}
