package teststore

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
)

// Scavenge runs a scavenge to its end. On the named server it removes other
// tests' hidden events too, so a test that calls it must not be parallel.
func (s Store) Scavenge(t testing.TB) {
	t.Helper()
	if s.embedded != nil {
		require.NoError(t, s.embedded.Scavenge(t.Context()))
		return
	}
	id := startScavenge(t, s.URL)
	for record, err := range s.Log(t).Subscribe(t.Context(), "$scavenges-"+id, 0) {
		require.NoError(t, err)
		if record.Type == "$scavengeCompleted" {
			require.Equal(t, "Success", gjson.GetBytes(record.Data, "result").String(), "%s", record.Data)
			return
		}
	}
}

// startScavenge asks over HTTP, since the client has no stub for it, and returns the scavenge's id.
func startScavenge(t testing.TB, connectionString string) string {
	t.Helper()
	server, err := url.Parse(connectionString)
	require.NoError(t, err)
	settings := server.Query()
	firstHost, _, _ := strings.Cut(server.Host, ",")
	target := url.URL{Scheme: "https", User: server.User, Host: firstHost, Path: "/admin/scavenge"}
	if settings.Get("tls") == "false" {
		target.Scheme = "http"
	}
	trust := &tls.Config{}
	if path := settings.Get("tlsCaFile"); path != "" {
		authority, err := os.ReadFile(path)
		require.NoError(t, err)
		trust.RootCAs = x509.NewCertPool()
		trust.RootCAs.AppendCertsFromPEM(authority)
	}

	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, target.String(), http.NoBody)
	require.NoError(t, err)
	request.Header.Set("Accept", "application/json")
	client := http.Client{Transport: &http.Transport{TLSClientConfig: trust, DisableKeepAlives: true}}
	response, err := client.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	require.Equal(t, http.StatusOK, response.StatusCode)
	var started struct {
		ID string `json:"scavengeId"`
	}
	require.NoError(t, json.NewDecoder(response.Body).Decode(&started))
	return started.ID
}
