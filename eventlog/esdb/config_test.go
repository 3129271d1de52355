package esdb

import (
	"bytes"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func parse(t *testing.T, connectionString string) Config {
	t.Helper()
	config, err := Parse(connectionString)
	require.NoError(t, err)
	return config
}

func TestParseReadsHosts(t *testing.T) {
	for text, want := range map[string]string{
		"esdb://db":                                   "[db:2113]",
		" \"esdb://db:1/?tls=false\"\r\n":             "[db:1]",
		"' KurrentDB://db_1.example.org. '":           "[db_1.example.org.:2113]",
		"kurrentdb+discover://u:p@db:2/":              "[db:2]",
		"esdb://a:1, b,10.0.0.1:3?tls=true&":          "[a:1 b:2113 10.0.0.1:3]",
		"esdb://Bücher.example.test":                  "[xn--bcher-kva.example.test:2113]",
		"esdb://u:p@\n  a:1,\r\n  b:2,\n  ?tls=false": "[a:1 b:2]",
		"esdb://[::1],[fe80::2]:7":                    "[[::1]:2113 [fe80::2]:7]",
	} {
		assert.Equal(t, want, fmt.Sprint(parse(t, text).hosts), text)
	}
}

func TestParseReadsPasswords(t *testing.T) {
	for typed, want := range map[string]string{
		"changeit": "changeit", "p%40ss%2F%25": "p@ss/%", "100%": "100%", "a+b c": "a+b c",
		"p@ss:w/o?r#d,&=é": "p@ss:w/o?r#d,&=é", "1?x=y": "1?x=y", `it's"`: `it's"`,
	} {
		for _, rest := range []string{"db", "db:1,db:2?tls=false", "db?connectionName=me@home"} {
			config := parse(t, "esdb://me%40work:"+typed+"@"+rest)
			assert.Equal(t, "me@work", config.user)
			assert.Equal(t, want, passwordOf(t, config))
			assert.Equal(t, "esdb://me%40work@"+rest, config.String())
		}
	}
}

func TestParseReadsSettings(t *testing.T) {
	for query, change := range map[string]func(*options){
		"TLS=False":                    func(o *options) { o.tls = false },
		"tls=false/":                   func(o *options) { o.tls = false },
		"tls=false&TLS=false":          func(o *options) { o.tls = false },
		"\n  tls = false &\r\n  ":      func(o *options) { o.tls = false },
		"tls=false&tlsCaFile=none.crt": func(o *options) { o.tls, o.caFile = false, "none.crt" },
		"tlsVerifyCert=false":          func(o *options) { o.verifyCert = false },
		"dnsDiscover=true":             func(o *options) { o.discover = true },
		"defaultDeadline=5s":           func(o *options) { o.callTimeout = 5 * time.Second },
		"DefaultDeadline=5":            func(o *options) { o.callTimeout = 5 * time.Second },
		"defaultDeadline=1500":         func(o *options) { o.callTimeout = 1500 * time.Millisecond },
		"defaultDeadline=-1":           func(o *options) { o.callTimeout = never },
		"keepAliveInterval=-1":         func(o *options) { o.pingInterval = never },
		"keepAliveTimeout=-1":          func(o *options) { o.pingTimeout = never },
		"gossipTimeout=3":              func(o *options) { o.connectTimeout = 3 * time.Second },

		"discovery-interval=1000&GOSSIP_TIMEOUT=3000":       func(o *options) { o.connectTimeout = 3 * time.Second },
		"nodePreference=follower&maxDiscoverAttempts=100":   func(*options) {},
		"feature=a&feature=b&tlsCaFile=&keepAliveTimeout=0": func(*options) {},
	} {
		want := defaultOptions()
		change(&want)
		assert.Equal(t, want, parse(t, "esdb://db?"+query).options, query)
	}
}

func TestConfigShowsTheUnitThatItTook(t *testing.T) {
	config := parse(t, "esdb://db?DefaultDeadline=5&gossipTimeout=300&keepAliveInterval=5")
	assert.Equal(t, "esdb://db?DefaultDeadline=5s&gossipTimeout=300ms&keepAliveInterval=5", config.String())
}

func TestParseRefusesALargeCertificateFile(t *testing.T) {
	large := filepath.Join(t.TempDir(), "large.crt")
	require.NoError(t, os.WriteFile(large, nil, 0o600))
	require.NoError(t, os.Truncate(large, 1<<20+1))
	for _, query := range []string{"tlsCaFile=" + large, "userCertFile=" + large, "userCertFile=config.go&userKeyFile=" + large} {
		_, err := Parse("esdb://db?" + query)
		require.ErrorContains(t, err, "larger than 1 MiB", query)
	}
}

func passwordOf(t *testing.T, config Config) string {
	t.Helper()
	password, err := config.currentPassword()
	require.NoError(t, err)
	return password
}

func TestParseNamesTheFault(t *testing.T) {
	notPEM := filepath.Join(t.TempDir(), "a@b.crt")
	require.NoError(t, os.WriteFile(notPEM, []byte("text"), 0o600))
	for text, want := range map[string]string{
		"":                                     "must begin with esdb://",
		"admin:hunter2@db":                     "must begin with esdb://",
		"tcp://admin:hunter2@db:1113":          "must begin with esdb://",
		"esdb://:hunter2@db":                   "no user name",
		"esdb://admin:hunter2":                 "host 1",
		"esdb://admin:hunter2@":                "host 1",
		"esdb://admin:hunter2?tls=x@db":        "host 1",
		"esdb://admin:1?tlsCaFile=hunter2@db":  "tlsCaFile cannot be read",
		"esdb://db,,db":                        "host 2",
		"esdb://db/streams":                    "no path",
		"esdb://::1":                           "[::1]:2113",
		"esdb://db:67649":                      "port from 1 to 65535",
		"esdb://db?hunter2":                    "key=value",
		"esdb://db?password=hunter2":           `unknown setting "password"`,
		"esdb://db?tls=false&TLS=true":         "sets TLS twice",
		"esdb://db?tls=false;password=hunter2": "must be true or false",
		"esdb://db?defaultDeadline=soon":       "defaultDeadline in the connection string must be a time",
		"esdb://db?defaultDeadline=-2":         "above zero",
		"esdb://db?tlsCaFile=" + notPEM:        "no certificate in PEM format",
		"esdb://db?userCertFile=" + notPEM:     "userCertFile and userKeyFile",
	} {
		_, err := Parse(text)
		require.ErrorContains(t, err, want, text)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

// printed gives all the ways in which a configuration may come to be written.
func printed(config Config) string {
	var out bytes.Buffer
	for _, value := range []any{config, &config, struct{ hidden Config }{config}, []Config{config}} {
		for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%d"} {
			fmt.Fprintf(&out, verb, value)
		}
		slog.New(slog.NewJSONHandler(&out, nil)).Info("", "store", value)
		slog.New(slog.NewTextHandler(&out, nil)).Info("", "store", value)
	}
	return out.String()
}

func TestConfigNeverShowsThePassword(t *testing.T) {
	config := parse(t, "esdb://admin:hunter2@db")
	other := config.WithPassword("hunter3")
	assert.NotContains(t, printed(config)+printed(other), "hunter")
	assert.Contains(t, printed(config), `"store":"esdb://admin@db"`)
}

func FuzzParse(f *testing.F) {
	f.Add("p@ss:/?#%", "db:2113?tls=false")
	f.Add("", "[::1]:1,b/?defaultDeadline=5s&gossipTimeout=3000")
	f.Add("?tls=", "db?unknown=@")
	f.Fuzz(func(t *testing.T, odd, rest string) {
		const secret = "hunter2"
		if strings.Contains(odd+rest, secret) || strings.Contains(strings.ToLower(odd+rest), "file") {
			t.Skip("it would give the secret away, or open a file")
		}
		_, _ = Parse(rest)
		password := secret + odd + secret
		config, err := Parse("esdb://admin:" + password + "@" + rest)
		assert.NotContains(t, fmt.Sprint(config, err), secret)

		config, err = Parse("esdb://" + url.UserPassword("admin", password).String() + "@db")
		require.NoError(t, err)
		assert.Equal(t, password, passwordOf(t, config))
	})
}
