// Package ceiling reads the annotation that switches automatic growth on.
// It is apart from package growth so that the driver can use it without linking Kubernetes's API types.
package ceiling

import (
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/platter-csi/platter/pkg/cloud"
)

// Annotation is on a PVC, a StatefulSet or a StorageClass. The nearest wins.
const Annotation = "platter-csi.github.io/grow-to"

// sizePattern has no exponent, since a huge one would take Kubernetes's parser minutes.
var sizePattern = regexp.MustCompile(`^(\d{1,15}(?:\.\d{1,9})?) *(?:([mgt])(i?)b?)?$`)

// Parse rounds down, because disks come in whole GiB. Zero means that growth is off.
func Parse(text string) (gib int64, ok bool) {
	text = strings.ToLower(strings.TrimSpace(text))
	if text == "" || text == "off" || text == "false" || text == "0" {
		return 0, true
	}
	parts := sizePattern.FindStringSubmatch(text)
	if parts == nil {
		return 0, false
	}
	size, err := resource.ParseQuantity(parts[1] + strings.ToUpper(parts[2]) + parts[3])
	gib = int64(size.AsApproximateFloat64() / cloud.GiB)
	return gib, err == nil && gib >= 1
}
