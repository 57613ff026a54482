package deploy

import (
	"strings"
	"testing"

	"github.com/fenceproxy/fenceproxy/policy"
)

func TestTheSidecarsPolicyFitsItsManifest(t *testing.T) {
	t.Setenv("DATABASE_ADDRESS", "db.internal:5432")
	_, manifest, _ := strings.Cut(read(t, "sidecar.yaml"), "config.toml: |\n")
	text, pod, _ := strings.Cut(manifest, "\n---\n")
	p, err := policy.Parse("sidecar.yaml", []byte(text), nil)
	must(t, err)
	if warnings := p.Warnings(); len(warnings) > 0 {
		t.Error(warnings)
	}
	_, metricsPort, _ := strings.Cut(p.Metrics.Listen, ":")
	_, port, _ := strings.Cut(p.Listeners[0].Listen, ":")
	for _, want := range []string{
		"name: DATABASE_ADDRESS", "containerPort: " + metricsPort, `name: PGPORT, value: "` + port + `"`,
		"mountPath: " + strings.TrimSuffix(p.Admin.Listen, "/admin.sock") + "}",
	} {
		if !strings.Contains(pod, want) {
			t.Errorf("the pod lacks %s", want)
		}
	}
}
