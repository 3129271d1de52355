// Package deploy_test holds the files for deployment to the program that they deploy.
package deploy_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/detecting-tension/detecting-tension/healthcheck"
	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/internal/web/metrics"
	"github.com/detecting-tension/detecting-tension/settings"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

func read(t *testing.T, name string) []byte {
	t.Helper()
	text, err := os.ReadFile(name)
	require.NoError(t, err)
	return text
}

// scrape gives the metrics of a service that has every one to show.
func scrape(t *testing.T) string {
	t.Helper()
	answer := httptest.NewRecorder()
	metrics.New("v1").Handler(func() supervisor.Status {
		return supervisor.Status{Node: "n1", LagSeconds: new(0.0), LastTensed: &supervisor.Output{}, Checks: []healthcheck.Result{{Name: "store"}}}
	}).ServeHTTP(answer, httptest.NewRequestWithContext(t.Context(), "GET", "/metrics", nil))
	return answer.Body.String()
}

func TestQueriesAskForRealSeries(t *testing.T) {
	scraped := scrape(t)
	selector, matcher := regexp.MustCompile(`\b(tension_\w+)(\{[^}]*\})?`), regexp.MustCompile(`(\w+)="([^"]*)"`)
	for _, file := range []string{"alerts.yaml", "alerts_test.yaml", "dashboard.json"} {
		selectors := selector.FindAllStringSubmatch(strings.ReplaceAll(string(read(t, file)), `\"`, `"`), -1)
		require.NotEmpty(t, selectors)
		for _, found := range selectors {
			assert.Regexp(t, "(?m)^"+found[1]+"[ {]", scraped, file)
			for _, label := range matcher.FindAllStringSubmatch(found[2], -1) {
				switch label[1] {
				case "job", "instance": // Prometheus adds these.
				case "node_id":
					assert.Regexp(t, "(?m)^"+found[1]+".*node_id=", scraped, file)
				default:
					assert.Regexp(t, "(?m)^"+found[1]+".*"+label[0], scraped, file)
				}
			}
		}
	}
	assert.Contains(t, string(read(t, "alerts.yaml")), fmt.Sprintf(">= %d\n", statemachine.StuckPulls))
}

func TestTheDocsNameEveryMetricAndAlert(t *testing.T) {
	for _, found := range regexp.MustCompile(`# TYPE (tension_\w+)`).FindAllStringSubmatch(scrape(t), -1) {
		assert.Contains(t, string(read(t, "../docs/http.md")), "| `"+found[1])
	}
	for _, found := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(string(read(t, "alerts.yaml")), -1) {
		assert.Contains(t, string(read(t, "../docs/operations.md")), "### "+found[1]+"\n")
	}
}

func promtool(t *testing.T, args ...string) {
	t.Helper()
	if _, err := exec.LookPath("promtool"); err != nil {
		t.Skip("no promtool on the PATH")
	}
	command := exec.CommandContext(t.Context(), "promtool", args...)
	out, err := command.CombinedOutput()
	require.NoError(t, err, string(out))
}

func TestAlertRules(t *testing.T) { promtool(t, "test", "rules", "alerts_test.yaml") }

func TestDashboardQueriesParse(t *testing.T) {
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	require.NoError(t, yaml.Unmarshal(read(t, "dashboard.json"), &dashboard))
	require.NotEmpty(t, dashboard.Panels)
	rules := "groups:\n- name: dashboard\n  rules:\n"
	for i, panel := range dashboard.Panels {
		for j, target := range panel.Targets {
			rules += fmt.Sprintf("  - {record: q%d_%d, expr: %q}\n", i, j, strings.ReplaceAll(target.Expr, "$__rate_interval", "1m"))
		}
	}
	file := t.TempDir() + "/rules.yaml"
	require.NoError(t, os.WriteFile(file, []byte(rules), 0o600))
	promtool(t, "check", "rules", file)
}

func TestTheManifestGivesValidSettingsAndSafeProbes(t *testing.T) {
	type probe struct {
		HTTPGet struct{ Path string } `yaml:"httpGet"`
	}
	type container struct {
		Env   []struct{ Name, Value string }
		Ports []struct {
			Number int `yaml:"containerPort"`
		}
		Liveness  probe  `yaml:"livenessProbe"`
		Readiness probe  `yaml:"readinessProbe"`
		Startup   *probe `yaml:"startupProbe"`
	}
	var object struct {
		Secret map[string]string `yaml:"stringData"`
		Spec   struct {
			Template struct {
				Spec struct{ Containers []container }
			}
		}
	}
	// Each document adds its own fields to the one object.
	for documents := yaml.NewDecoder(bytes.NewReader(read(t, "kubernetes.yaml"))); ; {
		err := documents.Decode(&object)
		if errors.Is(err, io.EOF) {
			break
		}
		require.NoError(t, err)
	}
	require.Len(t, object.Spec.Template.Spec.Containers, 1)
	service := object.Spec.Template.Spec.Containers[0]
	var environ []string
	for name, value := range object.Secret {
		environ = append(environ, name+"="+value)
	}
	for _, variable := range service.Env {
		environ = append(environ, variable.Name+"="+variable.Value)
	}

	loaded, err := settings.Load(settings.Use{Takes: settings.All, Needs: settings.Store | settings.Node}, nil, environ)
	require.NoError(t, err)
	assert.Equal(t, fmt.Sprintf(":%d", service.Ports[0].Number), loaded.Listen)
	assert.Empty(t, loaded.Token, "a token that ships is known to all")
	assert.Equal(t, "/livez", service.Liveness.HTTPGet.Path)
	assert.Equal(t, "/readyz", service.Readiness.HTTPGet.Path)
	assert.Nil(t, service.Startup)
}
