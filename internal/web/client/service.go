package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/detecting-tension/detecting-tension/internal/supervisor"
)

const (
	// readTimeout is within the time that the image gives its health check.
	readTimeout = 3 * time.Second
	// orderTimeout is beyond the time that a service waits for its flush.
	orderTimeout = 15 * time.Second
	// maxAnswerSize has room for the longest list of nodes, each with its cause and keys.
	maxAnswerSize = 16 << 20
)

var errNotAStatus = errors.New("the answer is not the status of a detecting-tension service")

// refusalError is an answer other than 200.
type refusalError struct {
	code    int
	message string
}

func (e *refusalError) Error() string {
	return fmt.Sprintf("%d %s: %.200s", e.code, http.StatusText(e.code), e.message)
}

// service is the HTTP interface of one process.
type service struct{ base *url.URL }

// address leaves out any user and password.
func (s service) address() string { return s.base.Host + strings.TrimSuffix(s.base.Path, "/") }

// status returns the status of the process, or of one node if an id is given.
func (s service) status(ctx context.Context, node string) (*supervisor.Status, error) {
	request := call{method: http.MethodGet, url: s.base.JoinPath("status"), timeout: readTimeout}
	if node != "" {
		request.url.RawQuery = url.Values{"node": {node}}.Encode()
	}
	return request.forStatus(ctx)
}

// order posts to the path, and returns the status after it.
func (s service) order(ctx context.Context, path, token string) (*supervisor.Status, error) {
	return call{method: http.MethodPost, url: s.base.JoinPath(path), token: token, timeout: orderTimeout}.forStatus(ctx)
}

func (s service) nodes(ctx context.Context, search string, limit int) (*NodeList, error) {
	request := call{method: http.MethodGet, url: s.base.JoinPath("nodes"), timeout: readTimeout}
	request.url.RawQuery = url.Values{"search": {search}, "limit": {strconv.Itoa(limit)}}.Encode()
	body, err := request.send(ctx)
	if err != nil {
		return nil, err
	}
	var list NodeList
	if err := json.Unmarshal(body, &list); err != nil {
		return nil, fmt.Errorf("the answer is not a list of nodes: %w", err)
	}
	return &list, nil
}

// call is one HTTP request.
type call struct {
	method  string
	url     *url.URL
	token   string
	timeout time.Duration
}

func (c call) forStatus(ctx context.Context) (*supervisor.Status, error) {
	body, err := c.send(ctx)
	if err != nil {
		return nil, err
	}
	var status supervisor.Status
	if err := json.Unmarshal(body, &status); err != nil {
		return nil, errNotAStatus
	}
	servesNodes := status.Node != "" || status.Fleet != nil
	if status.State == "" || !servesNodes {
		return nil, errNotAStatus
	}
	return &status, nil
}

// send returns the body of a 200.
func (c call) send(ctx context.Context) ([]byte, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, c.timeout, fmt.Errorf("no answer within %s", c.timeout))
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, c.method, c.url.String(), nil)
	if err != nil {
		return nil, err
	}
	request.Close = true
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}

	// No redirect is followed, so that the token goes to the address given and to no other.
	client := http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	response, err := client.Do(request)
	if err != nil {
		return nil, errors.Unwrap(err) // The wrapper only repeats the URL.
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxAnswerSize))
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		firstLine, _, _ := strings.Cut(string(body), "\n")
		return nil, &refusalError{code: response.StatusCode, message: firstLine}
	}
	return body, nil
}
