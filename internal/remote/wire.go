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

// This file reads Kubernetes' protobuf encoding one object at a time. client-go is not used for that
// because it decodes a whole list at once, and two bytes on the wire can become hundreds in memory.

const (
	// maxObjectBytes is the most that an API server accepts in a request.
	maxObjectBytes = 3 << 20
	// maxFields leaves room for 256 KiB of annotations in which every two bytes parse as a field.
	maxFields = 160_000
	// An object of at most harmlessBytes cannot decode into much memory, whatever it contains.
	harmlessBytes = 64 << 10
)

var (
	magic = []byte("k8s\x00")

	errObjectTooLarge = fmt.Errorf("%w: one object is larger than %d MiB or has more than %d fields",
		ErrLimit, maxObjectBytes>>20, maxFields)
	errGarbage = errors.New("the answer is not what a Kubernetes API server sends")
)

// message is a type with generated protobuf code.
type message interface{ Unmarshal([]byte) error }

func unmarshal(data []byte, into message) error {
	if err := checkFieldCount(data); err != nil {
		return err
	}
	if into.Unmarshal(data) != nil {
		return fmt.Errorf("%w: a %T does not decode", errGarbage, into)
	}
	return nil
}

// unmarshalEnvelope decodes an object of the given kind from its envelope.
func unmarshalEnvelope(data []byte, kind string, into message) error {
	content, err := openEnvelope(data, kind)
	if err != nil {
		return err
	}
	return unmarshal(content, into)
}

// openEnvelope returns the encoded object in an envelope, if it is of one of the kinds.
func openEnvelope(data []byte, kinds ...string) ([]byte, error) {
	var envelope runtime.Unknown
	data, hasMagic := bytes.CutPrefix(data, magic)
	if !hasMagic || envelope.Unmarshal(data) != nil || !slices.Contains(kinds, envelope.Kind) {
		return nil, fmt.Errorf("%w: expected a %s", errGarbage, kinds[0])
	}
	return envelope.Raw, nil
}

// checkFieldCount refuses an object that has so many fields that decoding it would take too much memory.
func checkFieldCount(data []byte) error {
	if len(data) > harmlessBytes && countFields(data, 0) > maxFields {
		return errObjectTooLarge
	}
	return nil
}

// countFields counts the nested fields of a message without knowing its type, by treating every value
// that parses as a message as one. It must accept all that the generated decoders accept, and they let
// numbers overflow, so it cannot use protowire's parser.
func countFields(data []byte, depth int) (count int) {
	const maxDepth = 8
	for depth <= maxDepth && count <= maxFields && len(data) > 0 {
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
		value |= uint64(b&0x7f) << (7 * i)
		if b < 0x80 {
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

// The field numbers of an envelope (runtime.Unknown) and of a list.
const (
	envelopeTypeField    protowire.Number = 1
	envelopeContentField protowire.Number = 2
	listMetadataField    protowire.Number = 1
	listItemField        protowire.Number = 2
	// noField is a number that no field can have.
	noField protowire.Number = -2
)

// field is one field of an envelope or a list, whose value has yet to be read.
type field struct {
	number protowire.Number
	value  io.Reader
	size   uint64
}

func (f field) unmarshal(into message) error {
	data, err := readSized(f.value, f.size)
	if err != nil {
		return err
	}
	return unmarshal(data, into)
}

// eachField visits the fields of an envelope or a list, all of which are length-delimited. Only the field
// with the number repeated may occur more than a few times.
func eachField(from io.Reader, repeated protowire.Number, visit func(field) error) error {
	const maxOtherFields, maxFieldSize = 8, 1 << 40
	reader, otherFields := bufio.NewReader(from), 0
	for {
		tag, err := binary.ReadUvarint(reader)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		size, err := binary.ReadUvarint(reader)
		if err != nil {
			return noEOF(err)
		}
		number, wireType := protowire.DecodeTag(tag)
		if number != repeated {
			otherFields++
		}
		if wireType != protowire.BytesType || size > maxFieldSize || otherFields > maxOtherFields {
			return errGarbage
		}
		value := &io.LimitedReader{R: reader, N: int64(size)}
		if err := visit(field{number: number, value: value, size: size}); err != nil {
			return err
		}
		if _, err := io.CopyN(io.Discard, value, value.N); err != nil {
			return noEOF(err)
		}
	}
}

// readList passes each item of a list to accept. It fails unless the body is a whole list of that kind,
// so that no other response can be mistaken for "no objects".
func readList(body io.Reader, kind string, accept func([]byte) error) (list metav1.ListMeta, err error) {
	prefix, err := readSized(body, uint64(len(magic)))
	if err != nil {
		return list, err
	}
	if !bytes.Equal(prefix, magic) {
		return list, fmt.Errorf("%w: it is not protobuf", errGarbage)
	}
	visitListField := func(f field) error {
		if f.number == listMetadataField {
			return f.unmarshal(&list)
		}
		item, err := readSized(f.value, f.size)
		if err != nil {
			return err
		}
		return accept(item)
	}
	var typeMeta runtime.TypeMeta
	err = eachField(body, noField, func(f field) error {
		switch {
		case f.number == envelopeTypeField:
			return f.unmarshal(&typeMeta)
		case f.number == envelopeContentField && typeMeta.Kind == kind+"List":
			return eachField(f.value, listItemField, visitListField)
		default:
			return nil
		}
	})
	if err == nil && list.ResourceVersion == "" {
		err = fmt.Errorf("%w: expected a %sList", errGarbage, kind)
	}
	return list, err
}

// noEOF keeps a cut inside an object from looking like the normal end of a watch.
func noEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
