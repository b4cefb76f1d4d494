package demo

import (
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/platter-csi/platter/pkg/emulator"
)

// printDisks shows the disks as the cloud has them, not as the driver reported them.
func (d *demo) printDisks(pvcs []*pvc) {
	table := tabwriter.NewWriter(d.Out, 0, 0, 3, ' ', 0)
	header := "\nCLAIM\tZONES\tDISK AND TAGS\n"
	for _, p := range pvcs {
		if p.volume == nil {
			continue
		}
		disk := d.diskOf(p.volume)
		_, _ = fmt.Fprint(table, header)
		header = "\t\t\n"
		claim, zones := []string{p.name}, p.volume.Zones()
		details := describe(disk)
		for i := range max(len(details), len(zones)) {
			_, _ = fmt.Fprintf(table, "%s\t%s\t%s\n", at(claim, i), at(zones, i), at(details, i))
		}
	}
	_ = table.Flush() // a closed output is no reason to stop
}

func at(lines []string, i int) string {
	if i < len(lines) {
		return lines[i]
	}
	return ""
}

func names(links []string) (names []string) {
	for _, link := range links {
		names = append(names, path.Base(link))
	}
	return names
}

func describe(disk emulator.Disk) []string {
	facts := []string{path.Base(disk.Type), fmt.Sprintf("%d GiB", disk.SizeGiB)}
	add := func(list *[]string, present bool, format string, args ...any) {
		if present {
			*list = append(*list, fmt.Sprintf(format, args...))
		}
	}
	add(&facts, disk.Region != "", "regional")
	add(&facts, disk.IOPS > 0, "%d IOPS", disk.IOPS)
	add(&facts, disk.Throughput > 0, "%d MiB/s", disk.Throughput)
	add(&facts, disk.Confidential != nil && *disk.Confidential, "confidential")
	add(&facts, len(disk.Users) > 0, "attached to %s", strings.Join(names(disk.Users), ", "))
	lines := []string{disk.Name, strings.Join(facts, ", ")}
	if disk.EncryptionKey != nil {
		lines = append(lines, "key: "+disk.EncryptionKey.KMSKeyName)
	}
	add(&lines, disk.StoragePool != "", "storage pool: %s", path.Base(disk.StoragePool))
	add(&lines, len(disk.ResourcePolicies) > 0, "snapshot schedules: %s", strings.Join(names(disk.ResourcePolicies), ", "))
	add(&lines, len(disk.Labels) > 0, "labels: %s", strings.Join(pairs(disk.Labels), ", "))
	var tags map[string]string
	_ = json.Unmarshal([]byte(disk.Description), &tags) // the controller wrote it
	return append(lines, pairs(tags)...)
}

func pairs(values map[string]string) (lines []string) {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		lines = append(lines, key+"="+values[key])
	}
	return lines
}
