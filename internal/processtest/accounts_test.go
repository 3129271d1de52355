//go:build linux

package processtest_test

import (
	"encoding/base64"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/internal/flowtest"
	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
	"github.com/detecting-tension/detecting-tension/junction"
)

// plainVariable holds a connection string for the server of [teststore.Variable], with an account in no group.
const plainVariable = "TENSION_TEST_PLAIN_STORE"

func TestThePasswordShowsNowhere(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.Play("SRP")
	p := newProxy(t, w.url)
	store, err := url.Parse(p.url)
	require.NoError(t, err)
	if store.User == nil { // A store with no accounts takes any.
		store.User = url.UserPassword("tension", "c0rrect/h0rse@battery")
	}
	user := store.User.Username()
	password, _ := store.User.Password()
	forms := []string{password, url.QueryEscape(password), base64.RawStdEncoding.EncodeToString([]byte(user + ":" + password))}
	assertHidden := func(where, text string) {
		for _, form := range forms {
			assert.NotContains(t, text, form, where)
		}
	}

	file := filepath.Join(t.TempDir(), "password")
	require.NoError(t, os.WriteFile(file, []byte(password+"\n"), 0o600))
	services := []*service{w.run(store.String(), junction.Projection, "--log-level", "debug")}
	store.User = url.User(user)
	services = append(services, w.run(store.String(), junction.Direct, "--log-level", "debug", "--log-format", "text", "--password-file", file))
	browse := func(s *service) {
		for _, path := range []string{"/", "/status", "/metrics", "/livez", "/readyz", "/events"} {
			timeout := 50 * time.Millisecond // The events never end.
			until(t, path+" answers", func() bool {
				timeout *= 2
				header, body := s.get(path, timeout)
				assertHidden(path, fmt.Sprint(header, body))
				return body != ""
			})
		}
	}
	for _, s := range services {
		s.awaitCause(user + "@" + p.address)
		browse(s)
	}
	p.open()
	for _, s := range services {
		s.awaitReady()
		browse(s)
	}
	p.each((*link).cut)
	w.Play("SRP")
	w.finish(services...)
	for _, s := range services {
		assertHidden("the log", s.log())
	}
}

func TestARefusalIsNamed(t *testing.T) {
	t.Parallel()
	store, err := url.Parse(os.Getenv(teststore.Variable))
	if err != nil || store.User == nil || !store.Query().Has("tlsCaFile") {
		t.Skip(teststore.Variable + " names no server with an account and a tlsCaFile")
	}
	wrongPassword := *store
	wrongPassword.User = url.UserPassword(store.User.Username(), "not-the-password")
	withoutCA := *store
	withoutCA.RawQuery = ""
	for cause, store := range map[string]url.URL{"rejected the credentials": wrongPassword, "certificate is not trusted": withoutCA} {
		w := newWorld(t)
		w.Play("SRP")
		s := w.run(store.String(), junction.Projection)
		status := s.awaitCause(cause)
		assert.Equal(t, supervisor.Checking, status.State)
		assert.NotEmpty(t, status.Remedy)
		s.terminate()
		password, _ := store.User.Password()
		assert.Contains(t, s.log(), cause)
		assert.NotContains(t, s.log(), password)
		assert.Empty(t, w.Got())
	}
}

func TestAPlainAccountWorksAfterAnInstall(t *testing.T) {
	t.Parallel()
	plain := os.Getenv(plainVariable)
	if plain == "" || os.Getenv(teststore.Variable) == "" {
		t.Skip(plainVariable + " and " + teststore.Variable + " are not both set")
	}
	w := newWorld(t)
	w.Play(flowtest.Blocks(*seed, 10) + "RRRRRRRRRRRRRRRRRRRRP")

	s := w.run(plain, junction.Direct)
	s.awaitCause("may not read $all")
	s.terminate()
	s = w.run(plain, junction.Projection)
	assert.Contains(t, s.awaitCause("may not manage projection").Remedy, "detecting-tension install")
	assert.Empty(t, w.Got())

	require.Zero(t, w.command(w.url, "install").wait())
	w.load()
	s.awaitWork()
	s.kill()
	s = w.run(plain, junction.Projection)
	assert.False(t, s.awaitReady().Source.ReadsAll)
	w.finish(s)
}
