// Package settings reads and checks the settings, and gives them as plain values.
// For every one, a flag beats a variable, which beats the file, which beats the default.
package settings

import (
	"log/slog"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/detecting-tension/detecting-tension/eventlog/esdb"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
)

// LogFormat is how log lines are written.
type LogFormat string

// LogAuto is LogText on a terminal, and LogJSON elsewhere.
const (
	LogAuto LogFormat = "auto"
	LogText LogFormat = "text"
	LogJSON LogFormat = "json"
)

// Settings have been checked. Token and NotifyURL are secrets: show [Settings.Lines] instead.
type Settings struct {
	// Store has the password of password-file. It cannot be dialled unless HasStore.
	Store    esdb.Config
	HasStore bool
	// Node is the id of a single node. It is empty for a fleet.
	Node  string
	Start pipe.StartAt
	// Retain is the $maxCount of the output and input streams, or 0.
	Retain   uint64
	Junction junction.Mode
	Listen   string
	// Token is from token or token-file, or empty.
	Token     string
	NotifyURL string
	LogLevel  slog.Level
	LogFormat LogFormat

	fleet         pipe.Fleet
	lines, routes []Line
}

// Flow is the node's routes, rule and output. For a fleet, and with no node, its names hold {node}.
func (s Settings) Flow() pipe.Flow { return s.fleet.Flow }

// Fleet is the nodes of the settings. One node with no shard is a fleet of one, under that node's own names.
func (s Settings) Fleet() pipe.Fleet { return s.fleet }

// Line is a setting in force, fit to be shown.
type Line struct{ Key, Value, Source string }

// Lines lists the settings that the command takes, without any secret.
func (s Settings) Lines() []Line { return s.lines }

// Routes lists the routes in force, in order, each under the key of the setting that gave it.
func (s Settings) Routes() []Line { return s.routes }

// IsGiven reports whether a flag, a variable or the file gave the setting.
func (s Settings) IsGiven(key string) bool {
	return slices.ContainsFunc(s.lines, func(line Line) bool { return line.Key == key && line.Source != defaultSource })
}

func (l *loader) settings() Settings {
	members := l.members()
	l.refuseMissing(members)
	s := Settings{
		Store:     l.store(),
		HasStore:  l.text("store") != "",
		fleet:     l.fleet(members),
		Start:     l.start(members),
		Retain:    l.number("retain", maxCount),
		Junction:  oneOf(l, "junction", junction.Projection, junction.Direct),
		Listen:    l.listen(),
		Token:     l.token(),
		NotifyURL: l.text("notify-url"),
		LogLevel:  l.logLevel(),
		LogFormat: oneOf(l, "log-format", LogAuto, LogText, LogJSON),
	}
	if !members.isFleet {
		s.Node = l.text("node")
	}
	s.lines = l.lines(map[string]string{"store": s.Store.String(), "token": hidden, "notify-url": l.notifyOrigin()})
	for _, route := range l.inForce {
		s.routes = append(s.routes, route.line())
	}
	return s
}

func (l *loader) refuseMissing(m members) {
	refuse := func(key Key) {
		l.faultAt(key.Name, "", "is missing: give --%s, %s, or \"%[1]s:\" in the settings file", key.Name, key.Variable())
	}
	if l.use.Needs&Store != 0 && l.text("store") == "" {
		refuse(Key{Name: "store"})
	}
	if l.use.Needs&Node != 0 && l.text("node") == "" && !m.all {
		refuse(Key{Name: "node"})
	}
}

func (l *loader) logLevel() slog.Level {
	var level slog.Level
	if err := level.UnmarshalText([]byte(l.text("log-level"))); err != nil {
		l.fault("log-level", "%q is none of [debug info warn error]", l.text("log-level"))
	}
	return level
}

func oneOf[T ~string](l *loader, key string, choices ...T) T {
	choice := T(strings.ToLower(l.text(key)))
	if !slices.Contains(choices, choice) {
		l.fault(key, "%q is none of %v", l.text(key), choices)
	}
	return choice
}

func (l *loader) store() esdb.Config {
	store, err := esdb.Parse(l.text("store"))
	if err != nil && l.text("store") != "" {
		l.fault("store", "%v", err)
	}
	if l.text("password-file") == "" {
		return store
	}
	if err == nil && store.User() == "" {
		l.fault("password-file", "needs a user in the connection string, as in esdb://admin@localhost:2113")
	}
	return store.WithPassword(l.readSecret("password-file"))
}

func (l *loader) listen() string {
	address := l.text("listen")
	host, port, _ := net.SplitHostPort(address) // On an error the port is empty.
	if _, err := strconv.ParseUint(port, 10, 16); err != nil || strings.ContainsAny(host, "/ ") {
		l.fault("listen", "%q is not an address such as 127.0.0.1:8080 or :8080", address)
	}
	return address
}

func (l *loader) token() string {
	key := l.choose("token", "token-file")
	token := l.text(key)
	if key == "token-file" {
		token = l.readSecret(key)
	}
	// HTTP drops the spaces around a header's value.
	token = strings.TrimSpace(token)
	if strings.ContainsFunc(token, func(r rune) bool { return r > '~' }) {
		l.fault(key, "the token must be ASCII, to go in an HTTP header")
	}
	return token
}

const hidden = "(hidden)"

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

// lines puts what is given in masks in place of a key's text.
func (l *loader) lines(masks map[string]string) []Line {
	var lines []Line
	for _, key := range l.use.Keys() {
		if key.set == Routes && l.routes.source != "" {
			continue
		}
		for _, v := range l.values[key.Name] {
			if mask, ok := masks[key.Name]; ok && v.text != "" {
				v.text = mask
			}
			lines = append(lines, Line{key.Name, v.text, v.source})
		}
	}
	return lines
}
