// A caret-bridge host that streams one turn and runs its tool calls.
//
//	go run main.go "What time is it?" [bridge flags, such as --fake]
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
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
	Type, Text, Call, Name, Message, Status string
	Arguments                               json.RawMessage
	Error                                   *Failure
}

// Ask starts a bridge, runs one turn and writes its text to out. It gives nil only if the turn
// completed. The bridge has exited by the time it returns.
func Ask(prompt string, tools []Tool, out io.Writer, flags ...string) error {
	// With --watch-stdin the bridge goes when this process does, even if that is killed.
	bridge := exec.Command("caret-bridge", append([]string{"--watch-stdin"}, flags...)...)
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
	defer bridge.Wait()
	defer stdin.Close()

	// A Decoder, unlike a Scanner, takes lines of any length.
	lines, events := json.NewEncoder(stdin), json.NewDecoder(stdout)
	for err == nil {
		var e event
		if err = events.Decode(&e); err != nil {
			break
		}
		switch e.Type {
		case "ready":
			err = lines.Encode(object{"type": "run", "id": "1", "prompt": prompt, "tools": tools})
		case "text":
			_, err = io.WriteString(out, e.Text)
		case "notice":
			fmt.Fprintln(os.Stderr, e.Message)
		case "tool_call":
			content, failure := call(tools, e)
			if failure != nil {
				content = failure.Error()
			}
			err = lines.Encode(object{"type": "tool_result", "id": "1", "call": e.Call,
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
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("caret-bridge exited before the run ended")
	}
	return err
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
	err := Ask(os.Args[1], []Tool{clock}, os.Stdout, os.Args[2:]...)
	fmt.Println()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
