package settings

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/eventlog/esdb"
	"github.com/detecting-tension/detecting-tension/internal/smallfile"
)

// hidden is shown in place of a secret.
const hidden = "(hidden)"

var urlPassword = regexp.MustCompile(`(://[^\s:/]*:)\S*@`)

// withoutPasswords is for a message that quotes a value, which may be a connection string in the wrong place.
func withoutPasswords(message string) string {
	return urlPassword.ReplaceAllString(message, "${1}"+hidden+"@")
}

// readSecret leaves out the BOM, the line ends and the blank lines that editors and echo add.
func readSecret(path string) (string, error) {
	data, err := smallfile.Read(path)
	if err != nil {
		return "", fmt.Errorf("the file %w", err)
	}
	data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	lines := strings.FieldsFunc(string(data), func(r rune) bool { return r == '\r' || r == '\n' })
	lines = slices.DeleteFunc(lines, func(line string) bool { return strings.TrimSpace(line) == "" })
	if len(lines) == 0 {
		return "", errors.New("the file is empty")
	}
	if err != nil || len(lines) > 1 || !plain(lines[0]) {
		return "", errors.New("the file must be one line of UTF-8 text, with no control character")
	}
	return lines[0], nil
}

func (l *loader) store() esdb.Config {
	store, parseErr := esdb.Parse(l.text("store"))
	if parseErr != nil && l.text("store") != "" {
		l.fault("store", "%v", parseErr)
	}
	path := l.text("password-file")
	if path == "" {
		return store
	}
	if parseErr == nil && store.User() == "" {
		l.fault("password-file", "needs a user in the connection string, as in esdb://admin@localhost:2113")
	}
	if _, err := readSecret(path); err != nil {
		l.fault("password-file", "%v", err)
	}
	return store.WithPasswordFunc(func() (string, error) {
		password, err := readSecret(path)
		if err != nil {
			return "", eventlog.Problemf("put the password back in it: it is read at each connection", "password-file: %w", err)
		}
		return password, nil
	})
}

func (l *loader) token() string {
	key := l.choose("token", "token-file")
	token := l.text(key)
	if key == "token-file" {
		var err error
		token, err = readSecret(l.text(key))
		if err != nil {
			l.fault(key, "%v", err)
		}
	}
	// HTTP drops the spaces around a header's value.
	token = strings.TrimSpace(token)
	if strings.ContainsFunc(token, func(r rune) bool { return r > '~' }) {
		l.fault(key, "the token must be ASCII, to go in an HTTP header")
	}
	return token
}

// notifyOrigin checks the URL and gives what may be shown: a webhook's secret can be anywhere but in its host.
func (l *loader) notifyOrigin() string {
	text := l.text("notify-url")
	if text == "" {
		return ""
	}
	target, err := url.Parse(text)
	if err != nil || target.Hostname() == "" || target.Scheme != "http" && target.Scheme != "https" {
		l.fault("notify-url", "must be a URL that begins with http:// or https:// and a host")
		return ""
	}
	origin := target.Scheme + "://" + target.Host
	if strings.TrimSuffix(text, "/") != origin {
		origin += "/" + hidden
	}
	return origin
}
