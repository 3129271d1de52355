package explain

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// saturday is 2027-01-02 15:00 in Paris.
func saturday(t *testing.T) time.Time {
	paris, err := time.LoadLocation("Europe/Paris")
	require.NoError(t, err)
	return time.Date(2027, 1, 2, 15, 0, 0, 0, paris)
}

func TestTimesAreReadAsPeopleTypeThem(t *testing.T) {
	for want, texts := range map[string][]string{
		"2027-01-02 14:30:00 +01:00": {
			"2027-01-02T14:30:00+01:00", "2027-01-02 14:30", " 2027/1/2  14:30:00 ", "14:30", "2:30pm", "2:30 PM", "today at 14:30", "14:30 CET",
			"30m ago", "0.5 hours ago", "29 minutes and 60s ago", "-30m", "now-30m", "1798896600", "1798896600000", "1798896600.0",
			"Jan 2, 2027 2:30 PM", "2nd January 14:30", "Sat, 02 Jan 2027 14:30:00 +0100", "2027-01-02 14:30:00 +0100 CET", "Sat Jan  2 14:30:00 CET 2027",
		},
		"2027-01-02 13:30:00.25 +00:00": {"2027-01-02T13:30:00.250Z", "2027-01-02t13:30:00,25z", "13:30:00.25 utc"},
		"2027-01-02 08:30:00 -05:00":    {"8:30 America/New_York", "08:30-05", "8:30am UTC-5", "8:30 UTC -5"},
		"2027-01-01 09:00:00 +01:00":    {"yesterday 9am", "9am yesterday", "Friday 9:00", "01/01/2027 09:00"},
		"2027-01-01 23:50:00 +01:00":    {"23:50"},
		"2026-12-25 00:00:00 +01:00":    {"25/12/2026", "12/25/2026", "25.12.2026", "Dec 25", "2026-12-25 midnight"},
		"2024-02-29 00:00:00 +01:00":    {"Feb 29"},
		"2026-07-01 12:00:00 +02:00":    {"2026-07-01 noon"},
		"2027-01-02 14:00:00 +01:00":    {"an hour ago"},
	} {
		for _, text := range texts {
			got, err := ParseTime(text, saturday(t))
			if assert.NoError(t, err) {
				assert.Equal(t, want, got.Format(timeLayout), text)
			}
		}
	}
}

func TestWhatMayMeanTwoThingsIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		"01/02/2027 14:30":           "may mean 2027-01-02 or 2027-02-01",
		"14:30 IST":                  "different zones",
		"14:30 Europe/Prais":         "not known",
		"14:30 +25:00":               "no zone has",
		"2026-10-25 02:30":           "add +02:00 or +01:00",
		"2026-03-29 02:30":           "never was",
		"14:30..14:00 UTC..":         "is not a time",
		"1h ago..2h ago":             "before it begins",
		"C:1/P:99999999999999999999": "no log has",
		"25:00":                      "is not a time", "2027-02-30": "is not a time", "": "is not a time", "4711": "a position such as", "10 parsecs ago": "is not a time",
		"999999999999 weeks ago": "is not a time",
	} {
		_, err := ParseSpan(text, saturday(t))
		assert.ErrorContains(t, err, want, text)
	}
}

func TestSpans(t *testing.T) {
	for text, want := range map[string][2]string{
		"14:30..14:35 UTC":           {"2027-01-01 14:30:00 +00:00", "2027-01-01 14:35:00 +00:00"},
		"14:50 to 15:10":             {"2027-01-02 14:50:00 +01:00", "2027-01-02 15:10:00 +01:00"},
		"2026-12-24 23:50 UTC..0:10": {"2026-12-24 23:50:00 +00:00", "2026-12-25 00:10:00 +00:00"},
		"10m ago..":                  {"2027-01-02 14:50:00 +01:00", "2027-01-02 15:00:00 +01:00"},
		"C:5..c:9/p:8":               {"C:5/P:5", "C:9/P:8"},
		"4@a..b to c":                {"4@a..b to c", "4@a..b to c"},
		"4@a..5@b":                   {"4@a", "5@b"},
	} {
		span, err := ParseSpan(text, saturday(t))
		if assert.NoError(t, err) {
			assert.Equal(t, want, [2]string{span.From.String(), span.To.String()}, text)
		}
	}
}
