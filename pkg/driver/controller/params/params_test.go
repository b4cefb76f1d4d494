package params_test

import (
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver/controller/params"
)

type values = map[string]string

func mustParse(t *testing.T, parameters values) params.Class {
	t.Helper()
	class, err := params.ParseClass(parameters)
	if err != nil {
		t.Fatal(err)
	}
	return class
}

func refused(t *testing.T, err error, words ...string) {
	t.Helper()
	if cloud.KindOf(err) != cloud.Invalid {
		t.Errorf("got %v, want a refusal that has %q", err, words)
		return
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("%q is missing from: %v", word, err)
		}
	}
}

func TestUntidyInputMeansTheSame(t *testing.T) {
	const key = "projects/p/locations/l/keyRings/R/cryptoKeys/K"
	clean := mustParse(t, values{
		"type": "pd-ssd", "replication-type": "regional-pd", "allowed-zones": "us-central1-a,us-central1-b",
		"fstype": "xfs", "block-size": "4096", "labels": "a=b,c=", "disk-encryption-kms-key": key,
	})
	for _, zonesKey := range []string{"Allowed-Zones", "ZONES", " zone "} {
		untidy := mustParse(t, values{
			"Type": " PD-SSD\r\n", "REPLICATION-TYPE": "Regional-PD",
			zonesKey:                    " US-Central1-B ,us-central1-a,,\nus-central1-b,",
			"csi.storage.k8s.io/fstype": "XFS", "Block-Size": "4 KB", "labels": " c = , a=b,a=b, ",
			"disk-encryption-kms-key": "//cloudkms.googleapis.com/" + key, "provisioned-iops-on-create": " ",
			"csi.storage.k8s.io/provisioner-secret-name": "secret", "enable-multi-zone-provisioning": "False",
		})
		if !reflect.DeepEqual(untidy, clean) {
			t.Errorf("got %+v\nwant %+v", untidy, clean)
		}
	}
}

func TestRatesAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]int64{
		"250": 250, "250Mi": 250, "250MiB/s": 250, "250 mib/S": 250, "250MiB": 250, "+250": 250, "249.5": 250, "0": 0,
		"1Gi": 1024, "0.5GiB/s": 512, "256000Ki": 250, "250M": 239, "250MB/s": 239,
		"2097152": 2097152, "2097153": 3, "262144000": 250, "25e7": 239,
	} {
		if got, err := params.ParseAttributes(values{"throughput": text}); err != nil || got.ThroughputMiB != want {
			t.Errorf("throughput %q: got %d, %v, want %d", text, got.ThroughputMiB, err, want)
		}
	}
	for text, want := range map[string]int64{
		"3000": 3000, "3k": 3000, "3K": 3000, "3.5k": 3500, "3e3": 3000, "3Ki": 3072, "3000 IOPS": 3000,
	} {
		if got, err := params.ParseAttributes(values{"iops": text}); err != nil || got.IOPS != want {
			t.Errorf("iops %q: got %d, %v, want %d", text, got.IOPS, err, want)
		}
	}
	for _, text := range []string{
		"-5Mi", "-1", "-0.1", "3,000", "250Mbps", "fast", "1e99", "1e999999999", "1e3k", "99999999999T", "/s",
	} {
		_, err := params.ParseAttributes(values{"throughput": text})
		refused(t, err, "throughput", text)
	}
}

func TestUnknownKeyGetsTheNearest(t *testing.T) {
	for typed, want := range (values{
		"tpye": "type", "fs-type": "fstype", "replication_type": "replication-type", "replication": "replication-type",
		"allowedZones": "allowed-zones", "zonez": "allowed-zones", "label": "labels", "disk-type": "type",
		"iops": "provisioned-iops-on-create", "throughput": "provisioned-throughput-on-create",
		"kms-key": "disk-encryption-kms-key",
	}) {
		_, err := params.ParseClass(values{typed: "x"})
		refused(t, err, fmt.Sprintf("%q", typed), fmt.Sprintf("key is %q", want))
	}
	_, err := params.ParseAttributes(values{"provisioned-iops-on-create": "3000"})
	refused(t, err, `key is "iops"`)
}

func TestBadClassesNameTheKeyAndTheRule(t *testing.T) {
	const pool = "projects/p/zones/us-central1-a/storagePools/"
	for _, c := range []struct {
		parameters values
		word       string
	}{
		{values{"zone": "us-central1-a", "zones": "us-central1-a"}, `"zone" and "zones"`},
		{values{"Type": "pd-ssd", "type": "pd-balanced"}, `"Type" and "type"`},
		{values{"zones": "us-central1"}, `zones: "us-central1" is not a zone`},
		{values{"zones": "us-central1-a us-central1-b"}, "is not a zone"},
		{values{"type": "../images/x"}, "type"},
		{values{"replication-type": "regional"}, "neither none nor regional-pd"},
		{values{"replication-type": "regional-pd", "zone": "us-central1-a"}, "two zones"},
		{values{"replication-type": "regional-pd", "type": "hyperdisk-balanced"}, "hyperdisk-balanced-high-availability"},
		{values{"fstype": "ntfs"}, "ext4"},
		{values{"block-size": "3000"}, "power of two"},
		{values{"block-size": "4096 -O ^has_journal"}, "block-size"},
		{values{"fstype": "btrfs", "inode-size": "256"}, "does not apply to btrfs"},
		{values{"labels": "team"}, "key=value"},
		{values{"labels": "a=" + strings.Repeat("v", 64)}, "63"},
		{values{"labels": "a=${pvc.uid}"}, "${pvc.namespace}"},
		{values{"labels": "1st=a"}, "begins with a letter"},
		{values{"labels": "=a"}, "begins with a letter"},
		{values{"resource-tags": "123/env/" + strings.Repeat("v", 64)}, "63"},
		{values{"resource-tags": "123/env"}, "PARENT/KEY/VALUE"},
		{values{"resource-tags": "123/env/a,123/env/b"}, "two values"},
		{values{"snapshot-schedules": "../daily"}, "snapshot-schedules"},
		{values{"disk-encryption-kms-key": "my-key"}, "keyRings"},
		{values{"enable-confidential-storage": "yes"}, "neither false nor true"},
		{values{"enable-confidential-storage": "true"}, "disk-encryption-kms-key"},
		{values{"provisioned-throughput-on-create": "250"}, "pd-standard has no provisioned throughput"},
		{values{"storage-pools": pool + "one"}, "hyperdisk-balanced"},
		{values{"type": "hyperdisk-balanced", "storage-pools": pool + "one," + pool + "two"}, "two pools"},
		{values{"type": "hyperdisk-balanced", "storage-pools": pool + "one", "zone": "us-central1-b"}, "allowed-zones"},
	} {
		_, err := params.ParseClass(c.parameters)
		refused(t, err, c.word)
	}
}

func TestOdditiesThatTheOtherDriverTakesMeanTheSame(t *testing.T) {
	const pool = "projects/p/zones/us-central1-a/storagePools/pool"
	for name, c := range map[string]struct {
		odd, plain values
		resolveTo  string
	}{
		"label given twice": {odd: values{"labels": "a=1,b=2,a=3"}, plain: values{"labels": "a=3,b=2"}},
		"yes":               {odd: values{"use-allowed-disk-topology": "yes"}},
		"negative IOPS":     {odd: values{"provisioned-iops-on-create": "-1"}},
		"cache mode alone":  {odd: values{"data-cache-mode": "writeback"}},
		"dynamic with pools, on an older node": {
			values{"type": "dynamic", "storage-pools": pool}, values{"type": "dynamic"}, "pd-balanced",
		},
		"dynamic with forced failover, on a newer node": {
			values{"type": "dynamic", "availability-class": "regional-hard-failover"},
			values{"type": "dynamic"}, "hyperdisk-balanced",
		},
	} {
		got, want := mustParse(t, c.odd).Resolve(c.resolveTo), mustParse(t, c.plain).Resolve(c.resolveTo)
		got.IgnoredDiskTypeTopology = ""
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v\nwant %+v", name, got, want)
		}
	}
}

func numbered(format string, n int) string {
	items := make([]string, n)
	for i := range items {
		items[i] = fmt.Sprintf(format, i)
	}
	return strings.Join(items, ",")
}

func TestStatedLimits(t *testing.T) {
	for key, c := range map[string]struct {
		format string
		limit  int
	}{
		"labels": {"k%062d=" + strings.Repeat("文", 63), 64}, "resource-tags": {"123/k%d/v", 50},
		"allowed-zones": {"us-east%d-a", 64}, "snapshot-schedules": {"s%d", 64},
	} {
		mustParse(t, values{key: numbered(c.format, c.limit)})
		_, err := params.ParseClass(values{key: numbered(c.format, c.limit+1)})
		refused(t, err, key, fmt.Sprint(c.limit))
	}
	_, err := params.ParseClass(values{"labels": strings.Repeat(",", 32<<10+1)})
	refused(t, err, "too long")
	many := values{}
	for i := range 65 {
		many[fmt.Sprint("csi.storage.k8s.io/", i)] = "x"
	}
	_, err = params.ParseClass(many)
	refused(t, err, "64")
	full := mustParse(t, values{"labels": numbered("k%d=v", 64)})
	extras := params.Extras{Labels: params.LabelTemplates{"one": "more"}}
	_, err = full.With(extras, params.Attributes{}).DiskSpec(params.Volume{})
	refused(t, err, "65 labels")
}

func TestPlaceholdersKeepClaimsApart(t *testing.T) {
	class := mustParse(t, values{"labels": "claim=${pvc.name}"})
	long := strings.Repeat("data", 60)
	claims := []string{"a.b", "a-b", long + "-0", long + "-1"}
	seen := map[string]bool{}
	for _, class.Tags.ClaimName = range claims {
		spec, err := class.DiskSpec(params.Volume{})
		if err != nil || !legalLabel.MatchString(spec.Labels["claim"]) {
			t.Errorf("claim %s: got %v, %v", class.Tags.ClaimName, spec.Labels, err)
		}
		seen[spec.Labels["claim"]] = true
	}
	if len(seen) != len(claims) {
		t.Errorf("%d claims share the labels %v", len(claims), seen)
	}
}

var legalLabel = regexp.MustCompile(`^[\p{Ll}\p{Lo}0-9_-]{0,63}$`)

// Whatever is accepted must be safe to send to the cloud.
func FuzzClass(f *testing.F) {
	for _, seed := range [][3]string{
		{"labels", "a=${pvc.name}-${pvc.name},b=", "Ünï.code/${pv.name}"},
		{"labels", "a=${${pvc.name}}", "x"}, {"type", "pd-ssd/../x", "x"},
		{"zones", "us-central1-a,,U-EU-1-A", ""}, {"provisioned-iops-on-create", "9e18", ""},
		{"provisioned-throughput-on-create", ".5gib/s", ""},
		{"storage-pools", "projects/p/zones/a-b-c/storagePools/n", ""},
		{"snapshot-schedules", "a,b?c", ""}, {"\xff", "\x00", ""},
	} {
		f.Add(seed[0], seed[1], seed[2])
	}
	f.Fuzz(func(t *testing.T, key, value, claim string) {
		parameters := values{"type": "hyperdisk-balanced", "csi.storage.k8s.io/pvc/name": claim}
		parameters[key] = value
		class, err := params.ParseClass(parameters)
		if err != nil {
			refused(t, err)
			return
		}
		spec, err := class.DiskSpec(params.Volume{Zones: class.AllowedZones})
		if err != nil {
			return
		}
		for _, name := range append(append(spec.Zones, spec.Type), spec.SnapshotSchedules...) {
			if !cloud.ValidName(name) {
				t.Errorf("%q would go into a path", name)
			}
		}
		for key, value := range spec.Labels {
			if key == "" || !legalLabel.MatchString(key) || !legalLabel.MatchString(value) {
				t.Errorf("label %q=%q is not legal", key, value)
			}
		}
		if spec.IOPS < 0 || spec.ThroughputMiB < 0 || spec.SizeGiB < 1 ||
			strings.Contains(spec.StoragePool+spec.KMSKey, "/../") {
			t.Errorf("got %+v", spec)
		}
	})
}

func FuzzOtherClasses(f *testing.F) {
	for _, seed := range [][2]string{
		{"throughput", "1e2/s"}, {"iops", "İiops"}, {"storage-locations", "US,us"},
		{"image-family", "a/b"}, {"labels", "a=${volumesnapshot.name"},
	} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, key, value string) {
		attributes, err := params.ParseAttributes(values{key: value})
		if err == nil && (attributes.IOPS < 0 || attributes.ThroughputMiB < 0) {
			t.Errorf("got %+v", attributes)
		}
		class, err := params.ParseSnapshotClass(values{key: value})
		if err != nil && utf8.ValidString(key+value) && !utf8.ValidString(err.Error()) {
			t.Errorf("the message %q cannot be sent", err)
		}
		for _, name := range []string{class.StorageLocation, class.ImageFamily} {
			if err == nil && name != "" && !cloud.ValidName(name) {
				t.Errorf("%q is not a name", name)
			}
		}
	})
}

func FuzzSize(f *testing.F) {
	for _, seed := range [][2]int64{
		{0, 0}, {1, 1}, {3 << 29, 3 << 29}, {1 << 30, 1 << 32}, {1<<63 - 1, 0}, {-1, -1}, {1 << 46, 1<<63 - 1},
	} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, required, limit int64) {
		for _, diskType := range []string{"pd-ssd", "hyperdisk-balanced", "unheard-of"} {
			spec, err := mustParse(t, values{"type": diskType}).DiskSpec(params.Volume{
				Size: params.Size{Required: required, Limit: limit},
			})
			if bytes := spec.SizeGiB * cloud.GiB; err == nil &&
				(bytes <= 0 || bytes < required || (limit != 0 && bytes > limit)) {
				t.Errorf("%s from %d to %d bytes: got %d GiB", diskType, required, limit, spec.SizeGiB)
			}
		}
	})
}
