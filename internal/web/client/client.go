// Package client asks running services for their status, or to suspend or resume, and prints the answers.
package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/detecting-tension/detecting-tension/internal/supervisor"
)

const (
	// defaultPort goes with an address that has neither port nor scheme.
	defaultPort = "8080"
	// longest bounds what is read of an answer.
	longest = 1 << 20
)

// Request is something that a service can be asked.
type Request struct {
	method, path, token string
	patience            time.Duration
}

// Status asks for the status.
func Status() Request { return Request{http.MethodGet, "status", "", 3 * time.Second} }

// Suspend asks the process to flush and hold.
func Suspend(token string) Request {
	return Request{http.MethodPost, "suspend", token, 15 * time.Second}
}

// Resume asks a suspended process to go on.
func Resume(token string) Request { return Request{http.MethodPost, "resume", token, 15 * time.Second} }

// Answer holds a status or an error. Its JSON is a public format.
type Answer struct {
	Address string `json:"address"`
	Ready   bool   `json:"ready"`
	Error   string `json:"error,omitempty"`
	*supervisor.Status
}

// errAddress does not quote the address, which may hold a password.
var errAddress = errors.New("write one HOST:PORT, or a URL that begins with http:// or https://")

// Parse reads a URL, or an address as the listen setting takes it. One that
// stands for every interface becomes the loopback.
func Parse(address string) (*url.URL, error) {
	bare := !strings.Contains(address, "://")
	if ip, err := netip.ParseAddr(address); err == nil && ip.Is6() {
		address = "[" + address + "]"
	}
	if bare {
		address = "http://" + address
	}
	base, err := url.Parse(address)
	if err != nil || base.Scheme != "http" && base.Scheme != "https" || base.Host == "" || strings.Contains(base.Host, ",") {
		return nil, errAddress
	}
	host, port := base.Hostname(), base.Port()
	if _, err := strconv.ParseUint(cmp.Or(port, defaultPort), 10, 16); err != nil {
		return nil, errAddress
	}
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	if port == "" && bare {
		port = defaultPort
	}
	base.Host = strings.TrimSuffix(net.JoinHostPort(host, port), ":")
	base.Path = strings.TrimSuffix(base.Path, "/status")
	return base, nil
}

// Ask asks all the services at once, and returns their answers in the same order.
func (r Request) Ask(ctx context.Context, services []*url.URL) []Answer {
	answers := make([]Answer, len(services))
	var asking sync.WaitGroup
	for i, base := range services {
		asking.Go(func() {
			status, err := r.ask(ctx, base)
			answers[i] = Answer{Address: base.Host + strings.TrimSuffix(base.Path, "/"), Ready: err == nil && status.State.Ready(), Status: status}
			if err != nil {
				answers[i].Error = err.Error()
			}
		})
	}
	asking.Wait()
	return answers
}

func (r Request) ask(ctx context.Context, base *url.URL) (*supervisor.Status, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, r.patience, fmt.Errorf("no answer within %s", r.patience))
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, r.method, base.JoinPath(r.path).String(), nil)
	if err != nil {
		return nil, err
	}
	if request.Close = true; r.token != "" {
		request.Header.Set("Authorization", "Bearer "+r.token)
	}
	// The token goes to the address given, and to no other.
	direct := http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	response, err := direct.Do(request)
	if err != nil {
		return nil, errors.Unwrap(err) // The wrapper only repeats the URL.
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, longest))
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		line, _, _ := strings.Cut(string(body), "\n")
		return nil, fmt.Errorf("%s: %.200s", response.Status, line)
	}
	var status supervisor.Status
	if json.Unmarshal(body, &status) != nil || status.State == "" || status.Node == "" {
		return nil, errors.New("the answer is not the status of a detecting-tension service")
	}
	return &status, nil
}
