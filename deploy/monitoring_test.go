// Package deploy_test holds the files for deployment to the program that they deploy.
package deploy_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/detecting-tension/detecting-tension/healthcheck"
	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/internal/web/metrics"
	"github.com/detecting-tension/detecting-tension/pipe"
)

func read(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(name)
	require.NoError(t, err)
	return string(text)
}

func writeTemporary(t *testing.T, text string) (path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "file.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// run returns what a program prints, and skips the test if it is not installed.
func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	if _, err := exec.LookPath(program); err != nil {
		t.Skipf("no %s on the PATH", program)
	}
	var stderr strings.Builder
	command := exec.CommandContext(t.Context(), program, args...)
	command.Stderr = &stderr
	stdout, err := command.Output()
	require.NoError(t, err, "%s%s", stdout, &stderr)
	return string(stdout)
}

// scrape returns the service's own metrics, a sample to a line.
func scrape(t *testing.T, status supervisor.Status) []string {
	t.Helper()
	answer := httptest.NewRecorder()
	handler := metrics.New("v1").Handler(func() supervisor.Status { return status })
	handler.ServeHTTP(answer, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/metrics", nil))
	return regexp.MustCompile(`(?m)^tension_.*`).FindAllString(answer.Body.String(), -1)
}

// running is the status of a single node or of a fleet, with a notice of each of the kinds.
func running(isFleet bool, kinds ...pipe.NoticeKind) supervisor.Status {
	status := supervisor.Status{
		Node:         "n1",
		State:        supervisor.Running,
		Count:        supervisor.Count{Counted: true},
		LagSeconds:   new(0.0),
		LastTensed:   &supervisor.Output{},
		Checks:       []healthcheck.Result{{Name: "store"}},
		NoticeCounts: map[pipe.NoticeKind]int{},
	}
	if isFleet {
		status.Node = ""
		status.Fleet = &supervisor.Fleet{Shard: "0/1"}
	}
	for _, kind := range kinds {
		status.Notices = append(status.Notices, supervisor.Notice{Kind: kind, Node: "n1"})
		status.NoticeCounts[kind]++
		status.Stuck = status.Stuck || kind == supervisor.NoticeStuck
	}
	return status
}

func everyMetric(t *testing.T) string {
	t.Helper()
	return strings.Join(scrape(t, running(true, supervisor.NoticeKinds()...)), "\n")
}

func TestQueriesAskForRealSeries(t *testing.T) {
	scraped := everyMetric(t)
	selectors := regexp.MustCompile(`[^:\w](tension_\w+)(\{[^}]*\})?`)
	matchers := regexp.MustCompile(`(\w+)="([^"]*)"`)
	for _, file := range []string{"alerts.yaml", "alerts_test.yaml", "dashboard.json"} {
		found := selectors.FindAllStringSubmatch(strings.ReplaceAll(read(t, file), `\"`, `"`), -1)
		require.NotEmpty(t, found)
		for _, selector := range found {
			series := "(?m)^" + selector[1]
			assert.Regexp(t, series+"[ {]", scraped, file)
			for _, matcher := range matchers.FindAllStringSubmatch(selector[2], -1) {
				label := matcher[1]
				switch label {
				case "job", "instance", "namespace": // Prometheus adds these.
				case "node_id", "shard":
					assert.Regexp(t, series+".*"+label+"=", scraped, file)
				default:
					assert.Regexp(t, series+".*"+matcher[0], scraped, file)
				}
			}
		}
	}
}

func TestEveryMetricInTheDocsExists(t *testing.T) {
	pages, err := filepath.Glob("../docs/*.md")
	require.NoError(t, err)
	var docs strings.Builder
	for _, page := range pages {
		docs.WriteString(read(t, page))
	}
	documented := regexp.MustCompile("`(tension_\\w+)").FindAllStringSubmatch(docs.String(), -1)
	require.NotEmpty(t, documented)
	scraped := everyMetric(t)
	for _, name := range documented {
		assert.Regexp(t, "(?m)^"+name[1]+"(_bucket)?[ {]", scraped)
	}
}

func TestEveryMetricIsDocumented(t *testing.T) {
	manual := read(t, "../docs/http.md")
	// A histogram is documented under its own name, not those of its series.
	names := regexp.MustCompile(`(?m)^(tension_\w+?)(?:_bucket|_sum|_count)?[ {]`).FindAllStringSubmatch(everyMetric(t), -1)
	require.NotEmpty(t, names)
	for _, name := range names {
		assert.Contains(t, manual, "`"+name[1]+"`")
	}
}

func TestEveryAlertLinksToItsOwnSection(t *testing.T) {
	var file struct {
		Groups []struct {
			Rules []struct {
				Alert       string
				Annotations map[string]string
			}
		}
	}
	require.NoError(t, yaml.Unmarshal([]byte(read(t, "alerts.yaml")), &file))
	var headings []string
	for _, rule := range file.Groups[0].Rules {
		if rule.Alert != "" {
			headings = append(headings, "## "+rule.Alert)
			assert.Equal(t, "docs/alerts.md#"+strings.ToLower(rule.Alert), rule.Annotations["runbook_url"])
		}
	}
	assert.ElementsMatch(t, headings, regexp.MustCompile(`(?m)^## .*`).FindAllString(read(t, "../docs/alerts.md"), -1))
}

func TestTheAlertsNameEveryKindOfNoticeAndNoOther(t *testing.T) {
	var named []pipe.NoticeKind
	for _, matcher := range regexp.MustCompile(`kind=~?"([^"]*)"`).FindAllStringSubmatch(read(t, "alerts.yaml"), -1) {
		for kind := range strings.SplitSeq(matcher[1], "|") {
			named = append(named, pipe.NoticeKind(kind))
		}
	}
	assert.ElementsMatch(t, supervisor.NoticeKinds(), named)
}

// TestEachNoticeFiresOneAlertForTwoReplicas feeds the rules with what the program really exports.
func TestEachNoticeFiresOneAlertForTwoReplicas(t *testing.T) {
	rules, err := filepath.Abs("alerts.yaml")
	require.NoError(t, err)
	var tests strings.Builder
	fmt.Fprintf(&tests, "rule_files: [%q]\ntests:\n", rules)
	addTest := func(status supervisor.Status) {
		fmt.Fprintf(&tests, "- name: %q\n  interval: 1m\n  input_series:\n", fmt.Sprint(status.Fleet, status.NoticeCounts))
		for _, sample := range scrape(t, status) {
			series, value, _ := strings.Cut(sample, " ")
			name, labels, _ := strings.Cut(strings.TrimSuffix(series, "}"), "{")
			// Prometheus drops an empty label when it scrapes, and promtool does not.
			labels = strings.Trim(strings.ReplaceAll(labels, `,node_id=""`, ""), ",")
			for _, replica := range []string{"a", "b"} {
				fmt.Fprintf(&tests, "  - {series: '%s{instance=%q,%s}', values: %sx20}\n", name, replica, labels, value)
			}
		}
		fmt.Fprintf(&tests, "  promql_expr_test:\n  - {expr: 'count(ALERTS{alertstate=\"firing\"}) or vector(0)', eval_time: 20m, exp_samples: [{value: %d}]}\n",
			len(status.Notices))
	}
	for _, isFleet := range []bool{false, true} {
		addTest(running(isFleet))
		for _, kind := range supervisor.NoticeKinds() {
			addTest(running(isFleet, kind))
		}
	}
	run(t, "promtool", "test", "rules", writeTemporary(t, tests.String()))
}

func TestAlertRules(t *testing.T) { run(t, "promtool", "test", "rules", "alerts_test.yaml") }

func TestDashboardQueriesParse(t *testing.T) {
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	require.NoError(t, yaml.Unmarshal([]byte(read(t, "dashboard.json")), &dashboard))
	require.NotEmpty(t, dashboard.Panels)
	rules := "groups:\n- name: dashboard\n  rules:\n"
	for i, panel := range dashboard.Panels {
		for j, target := range panel.Targets {
			query := strings.ReplaceAll(target.Expr, "$__rate_interval", "1m")
			rules += fmt.Sprintf("  - {record: q%d_%d, expr: %q}\n", i, j, query)
		}
	}
	run(t, "promtool", "check", "rules", writeTemporary(t, rules))
}
