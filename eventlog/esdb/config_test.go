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

	client "github.com/EventStore/EventStore-Client-Go/v4/esdb"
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
		"esdb://db":                          "[db:2113]",
		" \"esdb://db:1/?tls=false\"\r\n":    "[db:1]",
		"' KurrentDB://db_1.example.org. '":  "[db_1.example.org.:2113]",
		"kurrentdb+discover://u:p@db:2/":     "[db:2]",
		"esdb://a:1, b,10.0.0.1:3?tls=true&": "[a:1 b:2113 10.0.0.1:3]",
		"esdb://[::1],[fe80::2]:7":           "[[::1]:2113 [fe80::2]:7]",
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
			assert.Equal(t, want, *config.password)
			assert.Equal(t, "esdb://me%40work@"+rest, config.String())
		}
	}
}

func TestParseReadsSettings(t *testing.T) {
	for query, change := range map[string]func(*client.Configuration){
		"TLS=False":            func(c *client.Configuration) { c.DisableTLS = true },
		"tlsVerifyCert=false":  func(c *client.Configuration) { c.SkipCertificateVerification = true },
		"defaultDeadline=5s":   func(c *client.Configuration) { *c.DefaultDeadline = 5 * time.Second },
		"defaultDeadline=1500": func(c *client.Configuration) { *c.DefaultDeadline = 1500 * time.Millisecond },
		"keepAliveInterval=-1": func(c *client.Configuration) { c.KeepAliveInterval = -1 },
		"keepAliveTimeout=-1":  func(c *client.Configuration) { c.KeepAliveInterval, c.KeepAliveTimeout = -1, -1 },
		"gossipTimeout=3":      func(c *client.Configuration) { c.GossipTimeout = 3 },
		"gossipTimeout=3000":   func(c *client.Configuration) { c.GossipTimeout = 3 },

		"nodePreference=follower&maxDiscoverAttempts=100": func(*client.Configuration) {},
	} {
		want := defaults()
		change(&want)
		assert.Equal(t, want, parse(t, "esdb://db?"+query).client, query)
	}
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
		"esdb://db?defaultDeadline=0":          "above zero",
		"esdb://db?tlsCaFile=":                 "must name a file",
		"esdb://db?tlsCaFile=" + notPEM:        "no certificate in PEM format",
		"esdb://db?userCertFile=" + notPEM:     "userCertFile and userKeyFile",
		"esdb://db?tls=false&tlsCaFile=ca.crt": "tls=false would leave unused",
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
		assert.Equal(t, password, *config.password)
	})
}
