//go:build e2e

package recovery_test

import (
	"bufio"
	"fmt"
	"net"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/platter-csi/platter/test/e2e/cluster"
)

// writerScript appends numbered records, and acknowledges each once it is synced.
// It counts on from what the disk holds, so a record that was lost is acknowledged twice.
const writerScript = `
trap exit TERM
touch /data/records && sync -f /data && exec 3>/dev/tcp/%s || exit
n=$(grep -ac '^record' /data/records)
while n=$((n + 1)); echo "record $n" >>/data/records && sync /data/records; do
	echo "${WRITER:-$HOSTNAME} $n" >&3
	sleep 0.25
done`

// ledger hears the acknowledgements, outside the cluster, as a database's client would.
type ledger struct {
	t       testing.TB
	s       *cluster.Scope
	address string

	mu      sync.Mutex
	writers map[string]*account
	repeats []string
}

type account struct {
	last    int
	heard   time.Time
	longest time.Duration
}

func newLedger(t testing.TB, s *cluster.Scope) *ledger {
	cloudURL, err := url.Parse(c.CloudURL)
	cluster.Must(t, err)
	listener, err := net.Listen("tcp", cloudURL.Hostname()+":0")
	cluster.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	address := strings.Replace(listener.Addr().String(), ":", "/", 1)
	l := &ledger{t: t, s: s, address: address, writers: map[string]*account{}}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go l.listen(conn)
		}
	}()
	return l
}

func (l *ledger) listen(conn net.Conn) {
	defer conn.Close()
	for lines := bufio.NewScanner(conn); lines.Scan(); {
		var writer string
		var n int
		if _, err := fmt.Sscan(lines.Text(), &writer, &n); err == nil {
			l.note(writer, n)
		}
	}
}

func (l *ledger) note(writer string, n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.writers[writer] == nil {
		l.writers[writer] = &account{heard: time.Now()}
	}
	a := l.writers[writer]
	if n <= a.last {
		l.repeats = append(l.repeats, fmt.Sprintf("%s wrote record %d after %d", writer, n, a.last))
	}
	a.last, a.longest, a.heard = n, max(a.longest, time.Since(a.heard)), time.Now()
}

// write makes the pod a writer.
func (l *ledger) write(pod *corev1.PodSpec) {
	pod.Containers[0].Command = []string{"bash", "-c", fmt.Sprintf(writerScript, l.address)}
}

func (l *ledger) account(writer string) account {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.repeats) > 0 {
		l.t.Fatalf("acknowledged records were lost: %v", l.repeats)
	}
	if a := l.writers[writer]; a != nil {
		return *a
	}
	return account{}
}

// takeDowntime returns the writer's longest silence since the last call.
func (l *ledger) takeDowntime(writer string) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	longest := l.writers[writer].longest
	l.writers[writer].longest = 0
	return longest
}

// verify waits for each pod to write again, and reads every acknowledged record from its disk.
func (l *ledger) verify(pods ...string) {
	l.t.Helper()
	for _, pod := range pods {
		l.s.AwaitRunning(pod)
		before := l.account(pod).last
		cluster.Await(l.t, pod+" to write", func() error {
			return cluster.Unless(l.account(pod).last > before+1, "it is at record %d", before)
		})
		acknowledged := l.account(pod).last
		records := strings.Split(l.s.Exec(pod, "cat /data/records"), "\n")
		for n := 1; n <= acknowledged; n++ {
			if n > len(records) || records[n-1] != fmt.Sprint("record ", n) {
				l.t.Fatalf("%s acknowledged %d records, and its disk lacks number %d", pod, acknowledged, n)
			}
		}
	}
}
