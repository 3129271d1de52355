package esdb

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

// never is the time that -1 stands for.
const never = 365 * 24 * time.Hour

// options are the settings after the "?" of a connection string.
type options struct {
	discover     bool
	tls          bool
	verifyCert   bool
	caFile       string
	userCertFile string
	userKeyFile  string

	// callTimeout is how long the store has to begin its answer to a call.
	callTimeout time.Duration
	// connectTimeout is how long a host has to accept a connection.
	connectTimeout time.Duration
	pingInterval   time.Duration
	pingTimeout    time.Duration
}

func defaultOptions() options {
	return options{
		tls:            true,
		verifyCert:     true,
		callTimeout:    10 * time.Second,
		connectTimeout: 5 * time.Second,
		pingInterval:   10 * time.Second,
		pingTimeout:    10 * time.Second,
	}
}

// setter takes in the value of one setting.
type setter func(value string) error

// setters has each key as [foldKey] gives it.
func (o *options) setters() map[string]setter {
	return map[string]setter{
		"dnsdiscover":       setBool(&o.discover),
		"tls":               setBool(&o.tls),
		"tlsverifycert":     setBool(&o.verifyCert),
		"tlscafile":         setText(&o.caFile),
		"usercertfile":      setText(&o.userCertFile),
		"userkeyfile":       setText(&o.userKeyFile),
		"defaultdeadline":   setTime(&o.callTimeout),
		"gossiptimeout":     setTime(&o.connectTimeout),
		"keepaliveinterval": setTime(&o.pingInterval),
		"keepalivetimeout":  setTime(&o.pingTimeout),

		// A string that is shared with other programs may hold these. A Log always
		// wants the leader, and its caller decides when to dial again.
		"nodepreference":       ignore,
		"maxdiscoverattempts":  ignore,
		"discoveryinterval":    ignore,
		"connectionname":       ignore,
		"throwonappendfailure": ignore,
		"feature":              ignore,
	}
}

// foldKey drops case, hyphens and underscores, as the Node.js client does.
func foldKey(key string) string {
	return strings.NewReplacer("-", "", "_", "").Replace(strings.ToLower(strings.TrimSpace(key)))
}

// parse takes in a query, and returns it as it was understood.
func (o *options) parse(query string) (string, error) {
	setters := o.setters()
	given := map[string]string{}
	var understood []string
	for pair := range strings.SplitSeq(strings.TrimRight(query, "/"), "&") {
		if strings.TrimSpace(pair) == "" {
			continue
		}
		key, value, isPair := strings.Cut(pair, "=")
		if !isPair {
			return "", errors.New("the settings of the connection string must be like ?key=value&key=value")
		}
		key = strings.TrimSpace(key)
		name := foldKey(key)
		set := setters[name]
		if set == nil {
			known := strings.Join(slices.Sorted(maps.Keys(setters)), ", ")
			return "", fmt.Errorf("the connection string has the unknown setting %q; known are %s", key, known)
		}
		value = withUnit(name, strings.TrimSpace(value))
		if value == "" {
			continue
		}
		// Some clients would take the first and some the last. Java's lists its features one by one.
		earlier, repeated := given[name]
		if repeated && earlier != value && name != "feature" {
			return "", fmt.Errorf("the connection string sets %s twice", key)
		}
		given[name] = value
		if err := set(unescape(value)); err != nil {
			return "", fmt.Errorf("%s in the connection string %w", key, err)
		}
		understood = append(understood, key+"="+value)
	}
	return strings.Join(understood, "&"), nil
}

// withUnit settles what a small bare number means. Python's client counts these
// two settings in seconds, Go's the second of them, and the others count both in
// milliseconds. Nobody means a timeout of less than a tenth of a second.
func withUnit(name, value string) string {
	if name != "defaultdeadline" && name != "gossiptimeout" {
		return value
	}
	number, err := strconv.Atoi(value)
	switch {
	case err != nil || number <= 0 || number >= 1000:
		return value
	case number < 100:
		return value + "s"
	}
	return value + "ms"
}

func ignore(string) error { return nil }

func setText(target *string) setter {
	return func(value string) error {
		*target = value
		return nil
	}
}

func setBool(target *bool) setter {
	return func(value string) error {
		on, err := strconv.ParseBool(strings.ToLower(value))
		if err != nil {
			return errors.New("must be true or false")
		}
		*target = on
		return nil
	}
}

// setTime takes 0 for the default, and -1 for [never].
func setTime(target *time.Duration) setter {
	return func(value string) error {
		switch value {
		case "0":
			return nil
		case "-1":
			*target = never
			return nil
		}
		if _, err := strconv.Atoi(value); err == nil {
			value += "ms"
		}
		duration, err := time.ParseDuration(value)
		if err != nil || duration <= 0 {
			return errors.New("must be a time above zero, such as 5000 (milliseconds) or 5s, or -1 for none")
		}
		*target = duration
		return nil
	}
}
