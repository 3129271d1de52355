// Package settings reads and checks the settings, and gives them as plain values.
// For every one, a flag beats a variable, which beats the file, which beats the default.
package settings

import (
	"log/slog"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/detecting-tension/detecting-tension/eventlog/esdb"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
)

// maxCount bounds the numbers of pulls and of events. The server keeps a stream's $maxCount in a signed integer.
const maxCount = math.MaxInt32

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
	// Store reads password-file at each connection. It cannot be dialled unless HasStore.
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
	layers        map[string]layer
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
func (s Settings) IsGiven(key string) bool { return s.layers[key] > byDefault }

// IsFlag reports whether a flag did.
func (s Settings) IsFlag(key string) bool { return s.layers[key] == byFlag }

func (l *loader) settings() Settings {
	members := l.members()
	l.refuseMissing(members)
	s := Settings{
		Store:     l.store(),
		HasStore:  l.text("store") != "",
		fleet:     l.fleet(members),
		Start:     l.start(members),
		Retain:    l.number("retain", maxCount),
		Junction:  junction.Mode(l.choice("junction")),
		Listen:    l.listen(),
		Token:     l.token(),
		NotifyURL: l.text("notify-url"),
		LogLevel:  l.logLevel(),
		LogFormat: LogFormat(l.choice("log-format")),
	}
	if !members.isFleet {
		s.Node = l.text("node")
	}
	s.lines = l.lines(map[string]string{"store": s.Store.String(), "token": hidden, "notify-url": l.notifyOrigin()})
	s.layers = map[string]layer{}
	for key, values := range l.values {
		s.layers[key] = values[0].layer
	}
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
		refuse(l.use.key("store"))
	}
	if l.use.Needs&Node != 0 && l.text("node") == "" && !l.isFlag("node") && !m.all {
		refuse(l.use.key("node"))
	}
}

func (l *loader) logLevel() slog.Level {
	var level slog.Level
	if err := level.UnmarshalText([]byte(l.text("log-level"))); err != nil {
		l.fault("log-level", "%q is none of %v", l.text("log-level"), l.use.key("log-level").Choices)
	}
	return level
}

// choice gives the one of the key's choices that the setting names, in any letter case.
func (l *loader) choice(key string) string {
	choice := strings.ToLower(l.text(key))
	choices := l.use.key(key).Choices
	if !slices.Contains(choices, choice) {
		l.fault(key, "%q is none of %v", l.text(key), choices)
	}
	return choice
}

func (l *loader) listen() string {
	address := l.text("listen")
	host, port, _ := net.SplitHostPort(address) // On an error the port is empty.
	if _, err := strconv.ParseUint(port, 10, 16); err != nil || strings.ContainsAny(host, "/ ") {
		l.fault("listen", "%q is not an address such as 127.0.0.1:8080 or :8080", address)
	}
	return address
}

// lines puts what is given in masks in place of a key's text.
func (l *loader) lines(masks map[string]string) []Line {
	var lines []Line
	for _, key := range l.use.Keys() {
		if key.set == Routes && l.routes.source != "" {
			continue
		}
		for _, v := range l.values[key.Name] {
			mask, isMasked := masks[key.Name]
			if isMasked && v.text != "" {
				v.text = mask
			}
			lines = append(lines, Line{key.Name, v.text, v.source})
		}
	}
	return lines
}
