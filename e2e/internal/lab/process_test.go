package lab

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"testing"
	"time"
)

// The test runs itself as the parent. A grandchild holds a pipe open for as long as it lives.
func TestProcessDiesWithItsKilledParent(t *testing.T) {
	const dirVariable = "LAB_TEST_PARENT_DIR"
	if dir := os.Getenv(dirVariable); dir != "" {
		child := exec.Command("sleep", "60")
		child.ExtraFiles = []*os.File{os.Stdout}
		if _, err := (&Lab{Dir: dir}).SpawnCommand("child", child); err != nil {
			t.Fatal(err)
		}
		fmt.Println("spawned")
		time.Sleep(time.Minute)
		return
	}

	parent := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	parent.Env = append(os.Environ(), dirVariable+"="+t.TempDir())
	pipe, err := parent.StdoutPipe()
	if err == nil {
		err = parent.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = parent.Wait() }()
	if line, err := bufio.NewReader(pipe).ReadString('\n'); line != "spawned\n" {
		t.Fatalf("the parent said %q, %v", line, err)
	}
	if err := parent.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	if err := pipe.(*os.File).SetReadDeadline(time.Now().Add(Patience)); err != nil {
		t.Fatal(err)
	}
	if _, err := io.ReadAll(pipe); err != nil {
		t.Errorf("the child outlived its parent: %v", err)
	}
}
