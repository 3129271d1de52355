package settings_test

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/settings"
)

var everything = settings.Use{Takes: settings.All}

const routes = `routes:
  - {stream: "batches-{node}", type: BatchSealed, input: LocalProposalStaged}
  - {stream: "loads-*", type: BatchTaken, where: {owner.id: "{node}"}, input: LocalProposalAccepted}
  - {stream: "loads-*", type: LoadFinished, input: ConsensusReached}
`

// call is a command's surroundings. flags and environ are pairs with spaces between.
// file is saved as t.yaml, and secret, or else "hunter2", as secret.
type call struct {
	use                          settings.Use
	flags, environ, file, secret string
}

func (c call) load(t testing.TB) (settings.Settings, error) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile("t.yaml", []byte(c.file), 0o600))
	require.NoError(t, os.WriteFile("secret", []byte(cmp.Or(c.secret, "hunter2")), 0o600))
	flags := map[string][]string{}
	for pair := range strings.FieldsSeq(c.flags) {
		key, value, _ := strings.Cut(pair, "=")
		flags[key] = append(flags[key], value)
	}
	return settings.Load(cmp.Or(c.use, everything), flags, append(strings.Fields(c.environ), "TENSION_CONFIG=t.yaml"))
}

func (c call) must(t *testing.T) settings.Settings {
	t.Helper()
	s, err := c.load(t)
	require.NoError(t, err)
	return s
}

func TestEverySettingHasOnePrecedence(t *testing.T) {
	special := map[string][3]string{
		"store":         {"esdb://a", "esdb://b", "esdb://c"},
		"password-file": {"secret", "./secret", "././secret"},
		"token-file":    {"secret", "./secret", "././secret"},
		"rule":          {"eager", "pull", "eager"},
		"lost-after":    {"1", "2", "3"},
		"retain":        {"1", "2", "3"},
		"in-transit":    {"1", "2", "3"},
		"start":         {"now", "beginning", "now"},
		"shard":         {"0/2", "1/2", "2/3"},
		"all-nodes":     {"true", "false", "true"},
		"junction":      {"direct", "projection", "direct"},
		"listen":        {":1", ":2", ":3"},
		"notify-url":    {"http://a", "http://b", "http://c"},
		"log-level":     {"debug", "warn", "error"},
		"log-format":    {"text", "json", "text"},
	}
	needed := map[string]string{
		"in-transit": "TENSION_START=now",
		"shard":      "TENSION_STAGING_STREAM=s-{node}",
		"all-nodes":  "TENSION_STAGING_STREAM=s-{node}",
	}
	for _, key := range everything.Keys() {
		if key.Name == "config" {
			continue
		}
		values := cmp.Or(special[key.Name], [3]string{"a", "b", "c"})
		c := call{environ: needed[key.Name]}
		expect := func(value, source string) {
			if key.Name == "token" && value != "" {
				require.Equal(t, value, c.must(t).Token)
				value = "(hidden)"
			}
			lines := slices.DeleteFunc(c.must(t).Lines(), func(line settings.Line) bool { return line.Key != key.Name })
			assert.Equal(t, []settings.Line{{Key: key.Name, Value: value, Source: source}}, lines)
		}
		expect(key.Default, "default")
		c.file = fmt.Sprintf("%s: %q", key.Name, values[0])
		expect(values[0], "t.yaml:1")
		c.environ += " " + key.Variable() + "="
		expect(values[0], "t.yaml:1")
		c.environ += values[1]
		expect(values[1], key.Variable())
		c.flags = key.Name + "=" + values[2]
		expect(values[2], "--"+key.Name)
	}
}

func TestStreamsRepeatInEveryForm(t *testing.T) {
	want, err := junction.NewTable("n", junction.DefaultRoutes([]string{"a-{node}", "b*"}, []string{junction.DefaultConsensusStream}))
	require.NoError(t, err)
	for _, c := range []call{
		{flags: "node=n staging-stream=a-{node} staging-stream=b*"},
		{flags: "node=n", environ: "TENSION_STAGING_STREAM=a-{node},b*"},
		{file: "node: n\nstaging-stream:\n  - a-{node}\n  - b*"},
	} {
		assert.Equal(t, want, c.must(t).Flow().Routes)
	}
}

func TestScalarsStayAsTyped(t *testing.T) {
	for _, text := range []string{"007", "1.10", "1e3", "0x1F", "no", "True", "2024-01-01", "12345678901234567890123", "1_000"} {
		s := call{file: "node: " + text + "\n" + strings.Replace(routes, `owner.id: "{node}"`, "id: "+text, 1)}.must(t)
		assert.Equal(t, text, s.Node)
		assert.Equal(t, text, s.Flow().Routes.Entries()[1].Where[0].Equals)
	}
}

func TestFileAsPeopleSaveIt(t *testing.T) {
	clean := "node: nœud\nrule: eager\n" + routes
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	require.NoError(t, err)
	want := call{file: clean}.must(t).Flow()
	for _, file := range []string{
		"\ufeff" + clean,
		utf16,
		strings.ReplaceAll(clean, "\n", "\r\n"),
		"\n" + strings.ReplaceAll(clean, "\n", "  \n\n"),
		"---\n" + clean + "---\n",
		"token:\nlisten: null\n" + clean,
		"lost-after: \"\"\noutput-stream: ''\nstaging-stream: \"\"\nextra-routes: []\n" + clean,
		strings.Replace(clean, "nœud", "\u00a0nœud\u00a0", 1),
		strings.Replace(clean, "node: ", "node: |\n  ", 1),
		strings.Replace(strings.Replace(clean, `"loads-*"`, `&loads "loads-*"`, 1), `: "loads-*"`, ": *loads", 1),
	} {
		assert.Equal(t, want, call{file: file}.must(t).Flow(), "%q", file)
	}
}

func TestAConnectionStringMayBeBrokenAcrossLines(t *testing.T) {
	const want = "esdb://a:1,b:2?tls=false"
	assert.Equal(t, want, call{file: "store: |\n  esdb://a:1,\n    b:2\n  ?tls=false\n"}.must(t).Store.String())

	s, err := settings.Load(everything, nil, []string{"TENSION_STORE=esdb://a:1,\r\n\tb:2?tls=false"})
	require.NoError(t, err)
	assert.Equal(t, want, s.Store.String())
}

func TestSecretsFromFiles(t *testing.T) {
	for _, secret := range []string{"p w ", "p w \n", "\ufeffp w \r\n  \r\n", "\xff\xfep\x00 \x00w\x00 \x00\r\x00\n\x00"} {
		s := call{flags: "token-file=secret", secret: secret}.must(t)
		assert.Equal(t, "p w", s.Token)
	}
	assert.Equal(t, "typed", call{flags: "token=typed", environ: "TENSION_TOKEN_FILE=missing"}.must(t).Token)
	assert.Equal(t, "hunter2", call{flags: "token-file=secret", file: "token: typed"}.must(t).Token)
}

func TestLinesHoldNoSecret(t *testing.T) {
	for _, url := range []string{"https://h/hunter2", "https://h?key=hunter2", "https://hunter2@h", "https://u:hunter2@h/", "https://h#hunter2"} {
		s := call{flags: "store=esdb://admin:hunter2@h token=hunter2 notify-url=" + url}.must(t)
		assert.Equal(t, url, s.NotifyURL)
		assert.Contains(t, s.Lines(), settings.Line{Key: "notify-url", Value: "https://h/(hidden)", Source: "--notify-url"})
		assert.NotContains(t, fmt.Sprint(s.Lines()), "hunter2")
	}
}

func TestForeignVariablesAreIgnored(t *testing.T) {
	s := call{environ: `TENSION_PORT=tcp://10.0.0.1:8080 TENSION_SERVICE_HOST=10.0.0.1 TENSION_SERVICE_PORT=8080
		TENSION_SERVICE_PORT_HTTP=8080 TENSION_PORT_8080_TCP_ADDR=10.0.0.1 TENSION_STORE_PORT=tcp://10.0.0.2:2113
		TENSION_NODE_SERVICE_HOST=10.0.0.3 TENSION_TEST_STORE=esdb://h TENSION_VERSION=1 NODE=n`}.must(t)
	assert.Equal(t, call{}.must(t), s)
}

func TestCommandIgnoresWhatItDoesNotTake(t *testing.T) {
	s := call{
		use:     settings.Use{Takes: settings.Listen | settings.Node, DefaultNode: "demo"},
		environ: "TENSION_STORE=wrong TENSION_RULES=x",
		file:    "listen: :9\ntoken-file: missing\nroutes: wrong",
	}.must(t)
	assert.Equal(t, ":9", s.Listen)
	assert.False(t, s.HasStore)
	assert.Equal(t, "detecting_tension_output-demo", s.Flow().OutputStream)
}
