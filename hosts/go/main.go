// A caret-bridge host that streams one turn and runs its tool calls.
//
//	go run main.go "What time is it?" [bridge flags, such as --fake]
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"time"
)

type object = map[string]any

// A Tool is a function that the model may call. An error goes to the model, which can try again.
type Tool struct {
	Name        string                                          `json:"name"`
	Description string                                          `json:"description,omitempty"`
	InputSchema json.RawMessage                                 `json:"input_schema,omitempty"`
	Run         func(arguments json.RawMessage) (string, error) `json:"-"`
}

// A Failure is the reason why a run failed, or a line was refused.
type Failure struct {
	Code      string
	Message   string
	Retryable bool
}

func (f *Failure) Error() string { return f.Code + ": " + f.Message }

type event struct {
	Type, Text, Call, Name, Code, Message, Status string
	Arguments                                     json.RawMessage
	Error                                         *Failure
}

var errExited = errors.New("caret-bridge exited before the run ended")

// find gives the bridge's path: that in CARET_COMMAND, or the one beside this program, or on PATH.
func find() (string, error) {
	if given := os.Getenv("CARET_COMMAND"); given != "" {
		return exec.LookPath(given)
	}
	self, _ := os.Executable()
	beside := filepath.Join(filepath.Dir(self), "caret-bridge")
	for _, folder := range append([]string{beside}, filepath.SplitList(os.Getenv("PATH"))...) {
		// A relative folder would be in the workspace. On Windows, LookPath adds .exe.
		path, err := exec.LookPath(filepath.Join(folder, "caret-bridge"))
		if err == nil && filepath.IsAbs(folder) {
			return path, nil
		}
	}
	return "", errors.New("cannot find caret-bridge. " +
		"Install it with `pipx install .` in a clone of caret-bridge, or set CARET_COMMAND")
}

// Ask starts a bridge, runs one turn and writes its text to out. It gives nil only if the turn
// completed. The end of ctx cancels the turn. The bridge has exited by the time it returns.
func Ask(ctx context.Context, prompt string, tools []Tool, out io.Writer, flags ...string) (err error) {
	program, err := find()
	if err != nil {
		return err
	}
	// With --watch-stdin the bridge goes when this process does, even if that is killed.
	bridge := exec.Command(program, append([]string{"--watch-stdin"}, flags...)...)
	bridge.Stderr = os.Stderr
	stdin, err := bridge.StdinPipe()
	if err != nil {
		return err
	}
	stdout, err := bridge.StdoutPipe()
	if err != nil {
		return err
	}
	if err := bridge.Start(); err != nil {
		return err
	}
	defer func() {
		stdin.Close()
		stdout.Close()
		if status := bridge.Wait(); status != nil && err == errExited {
			err = fmt.Errorf("%w: %v", err, status)
		}
	}()

	if err := send(stdin, object{"type": "run", "prompt": prompt, "tools": tools}); err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		<-ctx.Done()
		send(stdin, object{"type": "cancel"})
	}()
	if err = follow(stdin, stdout, tools, out); err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// send fails only for what is not JSON. If the pipe is broken, the bridge's output says why.
func send(stdin io.Writer, line object) error {
	line["id"] = "1"
	text, err := json.Marshal(line)
	if err == nil {
		stdin.Write(append(text, '\n'))
	}
	return err
}

// follow acts on the run's events, up to its end.
func follow(stdin io.Writer, stdout io.Reader, tools []Tool, out io.Writer) error {
	// A Decoder, unlike a Scanner, takes lines of any length.
	events := json.NewDecoder(stdout)
	// The thinking since the last tool call, which can turn out to be the answer.
	var thoughts []byte
	for {
		var e event
		// In an event of a later version, a field that we know may have another type.
		var otherType *json.UnmarshalTypeError
		if err := events.Decode(&e); err == io.EOF || err == io.ErrUnexpectedEOF {
			return errExited
		} else if err != nil && !errors.As(err, &otherType) {
			return err
		}
		switch e.Type {
		case "text":
			if _, err := io.WriteString(out, e.Text); err != nil {
				return err
			}
		case "thinking":
			thoughts = append(thoughts, e.Text...)
		case "notice":
			fmt.Fprintln(os.Stderr, e.Message)
			if e.Code == "answer_in_thinking" {
				if _, err := out.Write(thoughts); err != nil {
					return err
				}
			}
		case "tool_call":
			thoughts = nil
			content, failure := call(tools, e)
			if failure != nil {
				content = failure.Error()
			}
			send(stdin, object{"type": "tool_result", "call": e.Call,
				"content": content, "is_error": failure != nil})
		case "refused":
			// A result for a call that was withdrawn meanwhile does no harm.
			if e.Error.Code != "not_found" {
				return e.Error
			}
		case "end":
			if e.Error != nil {
				return e.Error
			}
			if e.Status != "completed" {
				return errors.New(e.Status)
			}
			return nil
		}
	}
}

func call(tools []Tool, e event) (string, error) {
	for _, tool := range tools {
		if tool.Name == e.Name {
			return tool.Run(e.Arguments)
		}
	}
	return "", fmt.Errorf("there is no tool named %q", e.Name)
}

var clock = Tool{
	Name:        "clock",
	Description: "The current time in an IANA time zone",
	InputSchema: json.RawMessage(`{"type": "object", "required": ["zone"],
		"properties": {"zone": {"type": "string", "examples": ["UTC"]}}}`),
	Run: func(arguments json.RawMessage) (string, error) {
		var input struct{ Zone string }
		if err := json.Unmarshal(arguments, &input); err != nil {
			return "", err
		}
		zone, err := time.LoadLocation(input.Zone)
		if err != nil {
			return "", err
		}
		return time.Now().In(zone).Format(time.RFC1123), nil
	},
}

func main() {
	if len(os.Args) < 2 {
		fmt.Fprintln(os.Stderr, "usage: go run main.go PROMPT [bridge flags]")
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := Ask(ctx, os.Args[1], []Tool{clock}, os.Stdout, os.Args[2:]...)
	stop()
	fmt.Println()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
