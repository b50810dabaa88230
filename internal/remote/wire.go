package remote

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Kubernetes' protobuf framing, read one object at a time. client-go decodes a whole list at once,
// and two bytes on the wire can become hundreds in memory.

const (
	// maxObjectBytes is the most that an API server accepts in a request.
	maxObjectBytes = 3 << 20
	// maxFields leaves room for 256 KiB of annotations in which every two bytes parse as a field.
	maxFields = 160_000
	// harmlessBytes cannot decode into much, whatever they are.
	harmlessBytes = 64 << 10
)

var (
	magic = []byte("k8s\x00")

	// ErrLimit says that a tenant has passed one of its limits.
	ErrLimit          = errors.New("over a limit")
	errObjectTooLarge = fmt.Errorf("%w: one object is larger than %d MiB or has more than %d fields", ErrLimit, maxObjectBytes>>20, maxFields)
	errGarbage        = errors.New("the answer is not what a Kubernetes API server sends")
)

// message is a type with generated protobuf code.
type message interface{ Unmarshal([]byte) error }

func unmarshal(data []byte, into message) error {
	if err := checkDensity(data); err != nil {
		return err
	}
	if into.Unmarshal(data) != nil {
		return fmt.Errorf("%w: a %T does not decode", errGarbage, into)
	}
	return nil
}

// unwrap decodes an object of the given kind from its envelope.
func unwrap(data []byte, kind string, into message) error {
	content, err := open(data, kind)
	if err != nil {
		return err
	}
	return unmarshal(content, into)
}

// open returns what is in an envelope, if that is of one of the kinds.
func open(data []byte, kinds ...string) ([]byte, error) {
	var envelope runtime.Unknown
	if data, found := bytes.CutPrefix(data, magic); !found || envelope.Unmarshal(data) != nil || !slices.Contains(kinds, envelope.Kind) {
		return nil, fmt.Errorf("%w: expected a %s", errGarbage, kinds[0])
	}
	return envelope.Raw, nil
}

func checkDensity(data []byte) error {
	if len(data) > harmlessBytes && countFields(data, 0) > maxFields {
		return errObjectTooLarge
	}
	return nil
}

// countFields counts the nested fields of a message without knowing its type, by taking everything
// that parses as a message for one. It must accept all that the generated decoders do, which is more
// than protowire does: they let numbers overflow.
func countFields(data []byte, depth int) (count int) {
	const deepest = 8
	for depth <= deepest && count <= maxFields && len(data) > 0 {
		var tag, size uint64
		tag, data = cutVarint(data)
		kind := protowire.Type(tag & 7)
		switch kind {
		case protowire.VarintType:
			_, data = cutVarint(data)
		case protowire.Fixed32Type:
			size = 4
		case protowire.Fixed64Type:
			size = 8
		case protowire.BytesType:
			size, data = cutVarint(data)
		}
		if size > uint64(len(data)) {
			break
		}
		if kind == protowire.BytesType {
			count += 1 + countFields(data[:size], depth+1)
		}
		data = data[size:]
	}
	return count
}

func cutVarint(data []byte) (value uint64, rest []byte) {
	for i, b := range data {
		if value |= uint64(b&0x7f) << (7 * i); b < 0x80 {
			return value, data[i+1:]
		}
	}
	return value, nil
}

// readSized reads one object, growing the buffer only as its bytes arrive.
func readSized(r io.Reader, size uint64) ([]byte, error) {
	if size > maxObjectBytes {
		return nil, errObjectTooLarge
	}
	buffer := bytes.NewBuffer(make([]byte, 0, min(size, harmlessBytes)+bytes.MinRead))
	if _, err := io.CopyN(buffer, r, int64(size)); err != nil {
		return nil, noEOF(err)
	}
	return buffer.Bytes(), nil
}

// eachField visits the fields of an envelope or a list, all of which have a length. Only the one
// numbered repeated may come again and again.
func eachField(from io.Reader, repeated protowire.Number, visit func(number protowire.Number, value io.Reader, size uint64) error) error {
	const mostOthers = 8
	for r, others := bufio.NewReader(from), 0; ; {
		tag, err := binary.ReadUvarint(r)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		size, err := binary.ReadUvarint(r)
		number, kind := protowire.DecodeTag(tag)
		if number != repeated {
			others++
		}
		if err != nil {
			return noEOF(err)
		} else if kind != protowire.BytesType || size > 1<<40 || others > mostOthers {
			return errGarbage
		}
		value := &io.LimitedReader{R: r, N: int64(size)}
		if err := visit(number, value, size); err != nil {
			return err
		}
		if _, err := io.CopyN(io.Discard, value, value.N); err != nil {
			return noEOF(err)
		}
	}
}

// readList hands each item of a list to accept. It fails unless the answer is a whole list of that
// kind, so that nothing else passes for "no objects".
func readList(body io.Reader, kind string, accept func([]byte) error) (list metav1.ListMeta, err error) {
	const none, header, content = -2, 1, 2 // in the envelope its type and the list; in the list its metadata and an item
	if prefix, err := readSized(body, uint64(len(magic))); err != nil {
		return list, err
	} else if !bytes.Equal(prefix, magic) {
		return list, fmt.Errorf("%w: it is not protobuf", errGarbage)
	}
	decode := func(value io.Reader, size uint64, use func([]byte) error) error {
		data, err := readSized(value, size)
		if err != nil {
			return err
		}
		return use(data)
	}
	var typeMeta runtime.TypeMeta
	err = eachField(body, none, func(number protowire.Number, value io.Reader, size uint64) error {
		switch {
		case number == header:
			return decode(value, size, func(data []byte) error { return unmarshal(data, &typeMeta) })
		case number != content || typeMeta.Kind != kind+"List":
			return nil
		}
		return eachField(value, content, func(number protowire.Number, value io.Reader, size uint64) error {
			if number == header {
				return decode(value, size, func(data []byte) error { return unmarshal(data, &list) })
			}
			return decode(value, size, accept)
		})
	})
	if err == nil && list.ResourceVersion == "" {
		err = fmt.Errorf("%w: expected a %sList", errGarbage, kind)
	}
	return list, err
}

// noEOF keeps a cut inside an object from looking like the orderly end of a stream.
func noEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
