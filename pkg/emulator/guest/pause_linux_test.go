package guest_test

import (
	"bytes"
	"os"
	"testing"

	"github.com/platter-csi/platter/test/need"
)

func TestPauseFreezesOnlyAMountedFilesystem(t *testing.T) {
	need.Programs(t, "mkfs.ext4", "fsfreeze")
	g, dir := newGuest(t), t.TempDir()
	device := attach(t, g, "a")
	whilePaused := func(check func()) {
		t.Helper()
		resume, err := g.Pause(device)
		must(t, err)
		defer func() { must(t, resume()) }()
		check()
	}
	content := func() []byte {
		data, err := os.ReadFile(device.File)
		must(t, err)
		return data
	}
	// Only a frozen filesystem refuses to be frozen.
	state := "if fsfreeze -f " + dir + " 2>/dev/null; then fsfreeze -u " + dir + "; echo running; else echo frozen; fi"

	expect(t, g, "mkfs.ext4 -q /dev/sdb", "")
	before := content()
	whilePaused(func() {})
	if !bytes.Equal(before, content()) {
		t.Error("the pause changed a disk that is not mounted")
	}

	expect(t, g, "mount /dev/sdb "+dir, "")
	whilePaused(func() { expect(t, g, state, "frozen") })
	expect(t, g, state, "running")

	expect(t, g, "fsfreeze -f "+dir, "")
	whilePaused(func() {})
	expect(t, g, "fsfreeze -u "+dir+"; umount "+dir, "")
}
