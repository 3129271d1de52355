// Package settings reads and checks the settings, and gives them as plain values.
// For every one, a flag beats a variable, which beats the file, which beats the default.
package settings

import (
	"fmt"
	"log/slog"
	"maps"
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
	Node     string
	Junction junction.Mode
	Listen   string
	// Token is from token or token-file, or empty.
	Token     string
	NotifyURL string
	LogLevel  slog.Level
	LogFormat LogFormat

	flow  pipe.Flow
	lines []Line
}

// Flow is the node's routes, rule and output. With no node, its names hold {node}.
func (s Settings) Flow() pipe.Flow { return s.flow }

// Line is a setting in force, fit to be shown.
type Line struct{ Key, Value, Source string }

// Lines lists the settings that the command takes, without any secret.
func (s Settings) Lines() []Line { return s.lines }

func (l *loader) settings() Settings {
	s := Settings{Node: l.text("node"), HasStore: l.text("store") != ""}
	for _, key := range l.use.Keys() {
		if l.use.Needs&key.set != 0 && (key.Name == "store" || key.Name == "node") && l.text(key.Name) == "" {
			l.faultAt(key.Name, "", "is missing: give --%s, %s, or \"%[1]s:\" in the settings file", key.Name, key.Variable())
		}
	}
	s.Store = l.store()
	s.flow = l.flow()
	s.Junction = oneOf(l, "junction", junction.Projection, junction.Direct)
	s.Listen = l.listen()
	s.Token = l.token()
	s.NotifyURL = l.text("notify-url")
	if err := s.LogLevel.UnmarshalText([]byte(l.text("log-level"))); err != nil {
		l.fault("log-level", "%q is none of [debug info warn error]", l.text("log-level"))
	}
	s.LogFormat = oneOf(l, "log-format", LogAuto, LogText, LogJSON)
	s.lines = l.lines(map[string]string{"store": s.Store.String(), "token": hidden, "notify-url": l.notifyOrigin()})
	return s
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

// token treats token and token-file as one setting, so the higher layer wins.
func (l *loader) token() string {
	key, direct, file := "token", l.values["token"][0], l.values["token-file"][0]
	token := direct.text
	switch {
	case file.text == "":
	case token != "" && direct.layer == file.layer:
		l.fault("token-file", "cannot be used with token (%s): remove one or the other", direct.source)
	case token != "" && direct.layer > file.layer:
		l.values["token-file"] = []value{{source: "overridden by " + direct.source}}
	default:
		key, token = "token-file", l.readSecret("token-file")
		if direct.text != "" {
			l.values["token"] = []value{{source: "overridden by " + file.source}}
		}
	}
	// HTTP drops the spaces around a header's value.
	if token = strings.TrimSpace(token); strings.ContainsFunc(token, func(r rune) bool { return r > '~' }) {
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
		if key.set == Routes && l.routesSource != "" {
			continue
		}
		for _, v := range l.values[key.Name] {
			if mask, ok := masks[key.Name]; ok && v.text != "" {
				v.text = mask
			}
			lines = append(lines, Line{key.Name, v.text, v.source})
		}
	}
	for _, route := range l.routes {
		text := route.Type + " in " + route.Stream
		for _, path := range slices.Sorted(maps.Keys(route.Where)) {
			text += fmt.Sprintf(", %s=%q", path, route.Where[path])
		}
		lines = append(lines, Line{route.key, text + " is " + string(route.Input), route.source})
	}
	return lines
}
