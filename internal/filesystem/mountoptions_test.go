package filesystem

import (
	"strings"
	"testing"
)

func TestOptionsThatMountGets(t *testing.T) {
	for _, c := range []struct {
		fsType      Type
		typed, want string
	}{
		{Ext4, " NoAtime , commit = 5,nofail,x-systemd.automount", "noatime,commit=5"},
		{Ext4, "ro,shared,rw,owner", "shared,owner"},
		{Ext4, `context="a:c1,c2",X-mount.subdir=Data,read_ahead_kb=1`, `context="a:c1,c2",X-mount.subdir=Data`},
		{Ext4, "commit=60,data=ordered,discard,norecovery,ro", "discard,noload,ro"},
		{XFS, "noload", "norecovery,nouuid"},
		{Btrfs, "commit=60,nologreplay", "commit=60,rescue=nologreplay"},
	} {
		options, err := ParseMountOptions([]string{c.typed})
		if got := strings.Join(options.For(c.fsType), ","); err != nil || got != c.want {
			t.Errorf("%s with %q gets %q (%v), want %q", c.fsType, c.typed, got, err, c.want)
		}
	}
}

func TestCheckMountableNamesWhatTheNodeRefuses(t *testing.T) {
	for _, fsType := range []string{"", "auto", "ext2", " XFS ", "squashfs", "erofs", "vfat"} {
		if err := CheckMountable(fsType, []string{"shared", "owner", "X-mount.subdir=a", "rescue=all"}); err != nil {
			t.Errorf("%q: %v", fsType, err)
		}
	}
	if err := CheckMountable("zfs", nil); err == nil || !strings.Contains(err.Error(), "zfs") {
		t.Errorf("zfs: %v", err)
	}
	for _, option := range []string{
		"logdev=/dev/sdc", "loop", "verity.hashdevice=/a", "unbindable", "x-mount.subdir=a", `usrjquota="a,loop,b"`,
	} {
		if err := CheckMountable("", []string{option}); err == nil || !strings.Contains(err.Error(), flagKey(option)) {
			t.Errorf("%s: %v", option, err)
		}
	}
}

func FuzzMountOptions(f *testing.F) {
	for _, seed := range []string{
		"ro,noatime", `context="a,b",rw`, "read_ahead_kb=4096", " Discard , commit = 5", `a="`, "source=/dev/sda", ",,=,",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		options, err := ParseMountOptions([]string{text})
		if err != nil {
			return
		}
		for _, option := range options.Flags {
			if key := flagKey(option); key == "" || key == "source" || key == "rw" || strings.ContainsRune(option, 0) {
				t.Fatalf("%q passes %q to the kernel", text, option)
			}
		}
		if forced, err := ParseMountOptions([]string{text, "ro"}); err == nil && !forced.ReadOnly {
			t.Fatalf("%q outranks a later ro", text)
		}
	})
}
