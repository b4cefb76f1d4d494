package fakecluster

import (
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Commit numbers the commits of all pods, from one. Each pod acts as a database whose files are spread over
// its volumes: a commit writes its number to all of them. A blank disk reads as zero.
type Commit uint64

// Start is what a pod found on its disks when it started.
type Start struct {
	At   time.Time
	Pod  client.ObjectKey
	Node string
	// Found and Acknowledged have an entry for each PVC: the commit on its disk, and the last one made under its name.
	Found, Acknowledged []Commit
}

// Torn reports whether the disks are from different instants, which no database survives.
func (s Start) Torn() bool { return len(s.Found) > 0 && slices.Min(s.Found) != slices.Max(s.Found) }

// Empty reports whether a PVC that had data came back blank.
func (s Start) Empty() bool {
	for i, found := range s.Found {
		if found == 0 && s.Acknowledged[i] != 0 {
			return true
		}
	}
	return false
}

// LostCommits reports whether any disk lacks an acknowledged commit.
func (s Start) LostCommits() bool {
	for i, found := range s.Found {
		if s.Acknowledged[i] != 0 && found != s.Acknowledged[i] {
			return true
		}
	}
	return false
}

func (s Start) String() string {
	return fmt.Sprintf("at %s pod %s started on %s with the commits %v, where %v were acknowledged",
		s.At.Format(time.TimeOnly), s.Pod, s.Node, s.Found, s.Acknowledged)
}

type ledger struct {
	last         Commit
	acknowledged map[client.ObjectKey]Commit
	starts       []Start
}

// Starts returns every start of a pod so far, oldest first.
func (c *Cluster) Starts() []Start {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.ledger.starts)
}

// WantNoLoss fails the test if a pod ever started without every commit that it had acknowledged.
func (c *Cluster) WantNoLoss() {
	c.t.Helper()
	for _, start := range c.Starts() {
		if start.LostCommits() || start.Torn() {
			c.t.Errorf("data was lost: %s", start)
		}
	}
}

// Acknowledged returns the last commit that was made on a PVC of this name.
func (c *Cluster) Acknowledged(claim client.ObjectKey) Commit {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.ledger.acknowledged[claim]
}

// CommitOn returns the commit on a disk, which is zero if the disk is blank or gone.
func (c *Cluster) CommitOn(disk string) (commit Commit) {
	if path, err := c.Cloud.DiskFile(disk); err == nil {
		if file, err := os.Open(path); err == nil {
			defer file.Close()
			must(0, binary.Read(file, binary.BigEndian, &commit))
		}
	}
	return commit
}

// recover records what the pod finds, and reports whether it can run on that.
func (c *Cluster) recover(started *container) bool {
	start := Start{At: time.Now(), Pod: started.pod, Node: started.node}
	for _, m := range started.mounts {
		start.Found = append(start.Found, c.CommitOn(m.disk))
		start.Acknowledged = append(start.Acknowledged, c.ledger.acknowledged[m.claim])
	}
	c.ledger.starts = append(c.ledger.starts, start)
	return !start.Torn()
}

func (c *Cluster) commit(running *container) {
	if running.crashed || !c.canWrite(running) {
		return
	}
	c.ledger.last++
	for _, m := range running.mounts {
		file := must(os.OpenFile(must(c.Cloud.DiskFile(m.disk)), os.O_WRONLY, 0))
		must(0, binary.Write(file, binary.BigEndian, c.ledger.last))
		must(0, file.Close())
		c.ledger.acknowledged[m.claim] = c.ledger.last
	}
}
