package eventlog

import (
	"errors"
	"fmt"
	"strings"
)

// Problem is an error that an operator can do something about.
type Problem struct {
	Cause  error
	Remedy string
}

// Problemf makes a [Problem] whose cause is formatted as by [fmt.Errorf].
func Problemf(remedy, format string, args ...any) error {
	return &Problem{Cause: fmt.Errorf(format, args...), Remedy: remedy}
}

func (p *Problem) Error() string { return p.Cause.Error() + "; " + p.Remedy }

func (p *Problem) Unwrap() error { return p.Cause }

// Explain splits an error's text into its cause and, if it wraps a [Problem], its remedy.
func Explain(err error) (cause, remedy string) {
	if err == nil {
		return "", ""
	}
	if problem, ok := errors.AsType[*Problem](err); ok {
		return strings.Replace(err.Error(), "; "+problem.Remedy, "", 1), problem.Remedy
	}
	return err.Error(), ""
}
