package explain

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata" // A container may have no zones of its own.
)

const timeExamples = `write it like "2027-01-02 14:30", "14:30 UTC", "yesterday 9am", "10m ago", RFC 3339, or Unix seconds`

var (
	unixTime = regexp.MustCompile(`^(\d{10})(?:\.(\d{1,9})|(\d{3}|\d{6}|\d{9}))?$`)
	amount   = regexp.MustCompile(`^(\d+(?:\.\d+)?|an? )\s*([a-z]+),?\s*(?:and )?`)
	clock    = regexp.MustCompile(`(?i)(?:^|[ T_])(?:at )?(\d{1,2}(?::\d\d){1,2}(?:[.,]\d+)?(?: ?[ap]m\b)?|\d{1,2} ?[ap]m\b|noon|midnight)`)
	offset   = regexp.MustCompile(`^(?i:utc|gmt)?([+-])(\d{1,2}):?(\d\d)?$`)
	// dayAndMonth is a date that begins with both, in either order.
	dayAndMonth = regexp.MustCompile(`^(\d{1,2})[/.-](\d{1,2})[/.-](\d{4})$`)
	ordinal     = regexp.MustCompile(`(\d)(?:st|nd|rd|th)\b`)
)

const day = 24 * time.Hour

var units = map[string]time.Duration{
	"ms": time.Millisecond,
	"s":  time.Second, "sec": time.Second, "second": time.Second,
	"m": time.Minute, "min": time.Minute, "minute": time.Minute,
	"h": time.Hour, "hr": time.Hour, "hour": time.Hour,
	"d": day, "day": day,
	"w": 7 * day, "week": 7 * day,
}

var (
	clockLayouts = []string{"15:04:05", "15:04", "3:04:05pm", "3:04pm", "3pm"}
	dateLayouts  = []string{
		"2006-1-2", "2006/1/2", "2006.1.2",
		"Jan 2 2006", "January 2 2006", "2 Jan 2006", "2 January 2006", "2-Jan-2006", "Mon 2 Jan 2006", "Mon Jan 2 2006",
		"Jan 2", "January 2", "2 Jan", "2 January", "Mon Jan 2",
	}
)

// ParseTime reads a time as people type it. One that names no zone is in that of now,
// and the result is in the zone that was taken. What leaves out the day or the year is the last such time.
func ParseTime(text string, now time.Time) (time.Time, error) {
	text = strings.Join(strings.Fields(text), " ")
	lower := strings.ToLower(text)
	if lower == "now" {
		return now, nil
	}
	if match := unixTime.FindStringSubmatch(text); match != nil {
		seconds, _ := strconv.ParseInt(match[1], 10, 64) // The pattern allows only digits.
		nanoseconds, _ := strconv.ParseInt((match[2] + match[3] + "000000000")[:9], 10, 64)
		return time.Unix(seconds, nanoseconds).In(now.Location()), nil
	}
	if age, isAge := parseAge(lower); isAge {
		return now.Add(-age), nil
	}
	parsed, err := parseCalendar(text, now)
	if err != nil {
		return time.Time{}, fmt.Errorf("%.100q %w", text, err)
	}
	return parsed, nil
}

// parseAge reads "10m ago", "1 hour 5 minutes ago" and "-10m".
func parseAge(text string) (time.Duration, bool) {
	text, hasAgo := strings.CutSuffix(text, " ago")
	text, hasMinus := strings.CutPrefix(strings.TrimPrefix(text, "now"), "-")
	if hasAgo == hasMinus || text == "" {
		return 0, false
	}
	const longest = 100 * 365 * day
	var age float64
	for text != "" {
		match := amount.FindStringSubmatch(text)
		if match == nil {
			return 0, false
		}
		unit, known := units[match[2]]
		if !known {
			unit, known = units[strings.TrimSuffix(match[2], "s")]
		}
		number, err := strconv.ParseFloat(match[1], 64)
		if err != nil {
			number = 1 // It is "a" or "an".
		}
		age += number * float64(unit)
		if !known || age > float64(longest) {
			return 0, false
		}
		text = text[len(match[0]):]
	}
	return time.Duration(age), true
}

var errNoTime = errors.New("is not a time: " + timeExamples)

// parseCalendar reads a date, a time of day and a zone, of which the first two may come in either order.
func parseCalendar(text string, now time.Time) (time.Time, error) {
	dateText, clockText, rest := cutClock(text)
	dateText, zone, err := takeZone(dateText, rest, now)
	if err != nil {
		return time.Time{}, err
	}
	now = now.In(zone)
	timeOfDay, err := parseClock(clockText)
	if err != nil || dateText == "" && clockText == "" {
		return time.Time{}, errNoTime
	}
	date, err := parseDate(dateText, now)
	if err != nil {
		return time.Time{}, err
	}
	wall := date.Add(timeOfDay)
	if dateText == "" && wall.After(wallOf(now)) {
		wall = wall.Add(-day)
	}
	return inZone(wall, zone)
}

// cutClock cuts the text round its time of day. With none, all of it is before.
func cutClock(text string) (before, clockText, after string) {
	match := clock.FindStringSubmatchIndex(text)
	if match == nil {
		return text, "", ""
	}
	return text[:match[0]], text[match[2]:match[3]], text[match[1]:]
}

// takeZone finds the zone among the words after the time of day. The other words are part of the date.
func takeZone(date, after string, now time.Time) (string, *time.Location, error) {
	zone := now.Location()
	isNamed := false
	for word := range strings.FieldsSeq(after) {
		found, isZone, err := parseZone(word, now)
		switch {
		case isZone && isNamed && zone != time.UTC: // As in "+0100 CET", where the offset has said it all. "UTC +2" has not.
		case err != nil:
			return "", nil, err
		case isZone:
			zone = found
			isNamed = true
		default:
			date += " " + word
		}
	}
	return strings.Join(strings.Fields(strings.ReplaceAll(date, ",", " ")), " "), zone, nil
}

var abbreviation = regexp.MustCompile(`^[A-Z]{1,3}T$|^MSK$`)

func parseZone(word string, now time.Time) (zone *time.Location, isZone bool, err error) {
	if match := offset.FindStringSubmatch(word); match != nil {
		hours, _ := strconv.Atoi(match[2]) // The pattern allows only digits.
		minutes, _ := strconv.Atoi("0" + match[3])
		if hours > 14 || minutes > 59 {
			return nil, true, fmt.Errorf("has the offset %s, which no zone has", word)
		}
		seconds := (hours*60 + minutes) * 60
		if match[1] == "-" {
			seconds = -seconds
		}
		return time.FixedZone("", seconds), true, nil
	}
	ownName, ownOffset := now.Zone()
	switch upper := strings.ToUpper(word); {
	case upper == "Z", upper == "UTC", upper == "GMT":
		return time.UTC, true, nil
	case upper == ownName:
		return time.FixedZone(ownName, ownOffset), true, nil
	case abbreviation.MatchString(word) && word != "SAT" && word != "OCT":
		return nil, true, fmt.Errorf("names the zone %s, and such letters mean different zones in different places: write an offset such as +01:00, or a name such as Europe/Paris", word)
	case strings.Contains(word, "/") && !strings.ContainsAny(word[:1], "0123456789"):
		zone, err = time.LoadLocation(word)
		if err != nil {
			return nil, true, fmt.Errorf("names the zone %.50q, which is not known: write it like Europe/Paris, or give an offset", word)
		}
		return zone, true, nil
	}
	return nil, false, nil
}

// parseClock returns the time since midnight.
func parseClock(text string) (time.Duration, error) {
	text = strings.ReplaceAll(strings.ToLower(text), " ", "")
	switch text {
	case "", "midnight":
		return 0, nil
	case "noon":
		return day / 2, nil
	}
	for _, layout := range clockLayouts {
		if parsed, err := time.Parse(layout, text); err == nil {
			return parsed.Sub(midnightOf(parsed)), nil
		}
	}
	return 0, errNoTime
}

// parseDate returns the day's midnight, as a wall time.
func parseDate(text string, now time.Time) (time.Time, error) {
	today := midnightOf(now)
	text = ordinal.ReplaceAllString(strings.ToLower(text), "$1")
	switch text {
	case "", "today":
		return today, nil
	case "yesterday":
		return today.Add(-day), nil
	}
	for back := range 7 {
		date := today.AddDate(0, 0, -back)
		weekday := strings.ToLower(date.Weekday().String())
		if text == weekday || text == weekday[:3] {
			return date, nil
		}
	}
	if match := dayAndMonth.FindStringSubmatch(text); match != nil {
		return parseDayAndMonth(match[1], match[2], match[3])
	}
	for _, layout := range dateLayouts {
		date, err := time.Parse(layout, text)
		if err != nil {
			continue
		}
		if strings.Contains(layout, "2006") {
			return date, nil
		}
		return lastDate(date.Month(), date.Day(), today), nil
	}
	return time.Time{}, errNoTime
}

// lastDate is the last such day up to today. For 29 February that may be years ago.
func lastDate(month time.Month, dayOfMonth int, today time.Time) time.Time {
	for year := today.Year(); ; year-- {
		date := time.Date(year, month, dayOfMonth, 0, 0, 0, 0, time.UTC)
		if date.Month() == month && !date.After(today) {
			return date
		}
	}
}

// parseDayAndMonth takes a date only if it can be read in just one way.
func parseDayAndMonth(first, second, year string) (time.Time, error) {
	const layout = "2006 1 2"
	monthFirst, monthErr := time.Parse(layout, year+" "+first+" "+second)
	dayFirst, dayErr := time.Parse(layout, year+" "+second+" "+first)
	fitsMonthFirst := monthErr == nil
	fitsDayFirst := dayErr == nil
	switch {
	case !fitsMonthFirst && !fitsDayFirst:
		return time.Time{}, errNoTime
	case !fitsMonthFirst:
		return dayFirst, nil
	case !fitsDayFirst, monthFirst.Equal(dayFirst):
		return monthFirst, nil
	}
	return time.Time{}, fmt.Errorf("may mean %s or %s: write the one that you mean, with the year first", monthFirst.Format(time.DateOnly), dayFirst.Format(time.DateOnly))
}

// wallOf is what a clock in the time's zone shows, held as a time in UTC.
func wallOf(t time.Time) time.Time {
	_, seconds := t.Zone()
	return t.UTC().Add(time.Duration(seconds) * time.Second)
}

func midnightOf(t time.Time) time.Time {
	year, month, date := t.Date()
	return time.Date(year, month, date, 0, 0, 0, 0, time.UTC)
}

// inZone finds the moment at which the zone's clocks showed the wall time. When clocks are changed there may be none, or two.
func inZone(wall time.Time, zone *time.Location) (time.Time, error) {
	var moments []time.Time
	for _, nearby := range []time.Time{wall.Add(-day), wall.Add(day)} {
		_, seconds := nearby.In(zone).Zone()
		moment := wall.Add(-time.Duration(seconds) * time.Second).In(zone)
		if wallOf(moment).Equal(wall) {
			moments = append(moments, moment)
		}
	}
	switch {
	case len(moments) == 0:
		return time.Time{}, errors.New("never was, as the clocks were put forward then")
	case !moments[0].Equal(moments[len(moments)-1]):
		return time.Time{}, fmt.Errorf("came twice, as the clocks were put back: add %s or %s", moments[0].Format("-07:00"), moments[1].Format("-07:00"))
	}
	return moments[0], nil
}
