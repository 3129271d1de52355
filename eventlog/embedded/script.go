package embedded

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/dop251/goja"
	"github.com/dop251/goja/parser"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// scriptTimeout is the time that a script has to load, or for one event. It is
// twenty times a real server's, so that a busy machine faults no sound script.
const scriptTimeout = 5 * time.Second

//go:embed runtime.js
var runtimeSource string

// emission is one call of emit.
type emission struct {
	stream string
	event  eventlog.Event
	// members is the script's own metadata as JSON members, each led by a comma.
	members string
	// correlated says that $correlationId is among them.
	correlated bool
}

// script is a projection's JavaScript and its state. One goroutine uses it. As
// on a server, its globals last from event to event, until the projection is restarted.
type script struct {
	vm      *goja.Runtime
	limit   time.Duration
	timer   *time.Timer
	unwatch func() bool
	// runtime is the value of runtime.js.
	runtime   *goja.Object
	step      goja.Callable
	stateJSON string
	emitted   []emission
}

func newScript(ctx context.Context, limit time.Duration) *script {
	vm := goja.New()
	vm.SetMaxCallStackSize(1000)
	vm.SetParserOptions(parser.WithDisableSourceMaps)
	return &script{
		vm: vm, limit: limit,
		timer:   time.AfterFunc(limit, func() { vm.Interrupt(fmt.Sprintf("the script took too long (allowed: %v)", limit)) }),
		unwatch: context.AfterFunc(ctx, func() { vm.Interrupt(ctx.Err()) }),
	}
}

func (s *script) close() {
	s.timer.Stop()
	s.unwatch()
}

// load spends the time that newScript started.
func (s *script) load(query string) error {
	value, err := s.vm.RunScript("runtime", runtimeSource)
	if err != nil {
		return err
	}
	setUp, _ := goja.AssertFunction(value)
	value, err = setUp(nil, s.vm.ToValue(s.collect))
	if err != nil {
		return err
	}
	s.runtime = value.ToObject(s.vm)
	s.step, _ = goja.AssertFunction(s.runtime.Get("step"))
	if _, err := s.vm.RunScript("projection", query); err != nil {
		return s.explain(err)
	}
	loaded, _ := goja.AssertFunction(s.runtime.Get("loaded"))
	_, err = s.call(loaded)
	return err
}

func (s *script) restore(state string) error {
	restore, _ := goja.AssertFunction(s.runtime.Get("restore"))
	s.stateJSON = state
	_, err := s.call(restore, s.vm.ToValue(state))
	return err
}

func (s *script) call(function goja.Callable, arguments ...goja.Value) (goja.Value, error) {
	s.timer.Reset(s.limit)
	defer s.timer.Stop()
	value, err := function(nil, arguments...)
	return value, s.explain(err)
}

// explain words an error while the time limit holds, as a thrown value's toString is the script's own.
func (s *script) explain(err error) (plain error) {
	if err == nil {
		return nil
	}
	if _, overflows := errors.AsType[*goja.StackOverflowError](err); overflows {
		return errors.New("the script's calls nest too deeply")
	}
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case *goja.InterruptedError:
			plain = cause
		default:
			plain = errors.New("the script threw a value that has no text")
		}
	}()
	return errors.New(err.Error())
}

func (s *script) collect(call goja.FunctionCall) goja.Value {
	emitted := emission{
		stream:     call.Argument(0).String(),
		event:      eventlog.Event{Type: call.Argument(1).String(), JSON: true, Data: []byte(call.Argument(2).String())},
		members:    call.Argument(3).String(),
		correlated: call.Argument(4).ToBoolean(),
	}
	if err := validate(emitted.stream, nil); err != nil {
		panic(s.vm.NewGoError(err)) // This is how goja throws into the script.
	}
	s.emitted = append(s.emitted, emitted)
	return goja.Undefined()
}

// handle returns what the record makes the script emit, which is good until the next call.
func (s *script) handle(r eventlog.Record) ([]emission, error) {
	system := strings.HasPrefix(strings.TrimPrefix(r.Stream, "$$"), "$")
	if system || r.JSON && !json.Valid(r.Data) {
		return nil, nil
	}
	text := func(data []byte) goja.Value {
		if len(data) == 0 {
			return goja.Null()
		}
		return s.vm.ToValue(string(data))
	}
	s.emitted = s.emitted[:0]
	state, err := s.call(s.step, s.vm.ToValue(r.Stream), s.vm.ToValue(r.ID.String()), s.vm.ToValue(r.Type),
		s.vm.ToValue(r.Revision), s.vm.ToValue(r.JSON), text(r.Data), text(r.Metadata))
	if err == nil && !goja.IsUndefined(state) {
		s.stateJSON = state.String()
	}
	return s.emitted, err
}
