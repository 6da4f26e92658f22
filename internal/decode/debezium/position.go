package debezium

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"slices"

	"github.com/bqferry/bqferry/internal/row"
)

// sourcePart is a field of a message's `source` that tells when the change was made.
type sourcePart uint8

const (
	unused sourcePart = iota
	millis
	micros
	postgresLSN
	postgresSequence
	binlogFile
	binlogPos
	commitLSN // SQL Server, Db2 and Informix, as are the next two
	changeLSN
	eventSerial
	commitSCN // Oracle, as is the next
	changeSCN
	sourceParts
)

var sourcePartNames = [sourceParts]string{
	millis: "ts_ms", micros: "ts_us", postgresLSN: "lsn", postgresSequence: "sequence",
	binlogFile: "file", binlogPos: "pos", commitLSN: "commit_lsn", changeLSN: "change_lsn",
	eventSerial: "event_serial_no", commitSCN: "commit_scn", changeSCN: "scn",
}

func sourcePartNamed(name []byte) sourcePart {
	return sourcePart(max(slices.Index(sourcePartNames[:], string(name)), int(unused)))
}

// source is what a message says of its place in the source's log. A number that it lacks is 0, as in Protobuf.
type source struct {
	numbers [sourceParts]uint64
	// lastCommit is where the last transaction before this one ended in PostgreSQL's log. firstTransaction is true
	// if the connector has seen none, or may not have.
	lastCommit           uint64
	firstTransaction     bool
	commitLSN, changeLSN []byte
}

func (s *source) reset() {
	s.numbers, s.lastCommit, s.firstTransaction = [sourceParts]uint64{}, 0, false
	s.commitLSN, s.changeLSN = s.commitLSN[:0], s.changeLSN[:0]
}

func (s *source) set(part sourcePart, v row.Value) {
	if v.Kind == row.KindInt {
		s.setInt(part, v.Int)
	} else {
		s.setText(part, v.Bytes)
	}
}

func (s *source) setInt(part sourcePart, n int64) {
	if part != postgresSequence && part != binlogFile { // which mean nothing here unless they are text
		s.numbers[part] = uint64(n)
	}
}

func (s *source) setText(part sourcePart, text []byte) {
	switch part {
	case postgresSequence: // such as [null,"24023128"]
		first, second, _ := bytes.Cut(text, []byte(","))
		s.lastCommit = digitsOf(first)
		if s.lastCommit == 0 || s.numbers[postgresLSN] == 0 { // or else the second number is not needed
			s.numbers[part] = digitsOf(second)
		}
		s.firstTransaction = s.lastCommit == 0 && s.numbers[part] != 0
	case binlogFile: // such as mysql-bin.000003
		s.numbers[part] = digitsOf(text[bytes.LastIndexByte(text, '.')+1:])
	case commitLSN:
		s.commitLSN = append(s.commitLSN[:0], text...)
	case changeLSN:
		s.changeLSN = append(s.changeLSN[:0], text...)
	default:
		s.numbers[part] = digitsOf(text)
	}
}

// micros returns when the source made the change, or 0.
func (s *source) micros() int64 { return int64(cmp.Or(s.numbers[micros], s.numbers[millis]*1000)) }

// digitsOf returns the number that a text spells, within any quotes and brackets. It returns 0 for other text, such
// as the positions of databases that only look like PostgreSQL.
func digitsOf(text []byte) (n uint64) {
	for _, c := range text {
		if c-'0' < 10 {
			n = n*10 + uint64(c-'0')
		} else if c != '"' && c != '[' && c != ']' && c != ' ' {
			return 0
		}
	}
	return n
}

// afterSnapshot ends the position of a change that is newer than the snapshot before it, even if its text is lower.
const afterSnapshot = '+'

// appendPosition appends text that sorts in the order in which the source committed its changes. A row of a
// snapshot comes before the changes at its own position, which the snapshot does not hold. The connectors
// that are not here give no position, so Kafka's order decides.
func (s *source) appendPosition(dst []byte, op byte) []byte {
	n := &s.numbers
	switch {
	case n[postgresLSN] != 0 || n[postgresSequence] != 0 || s.lastCommit != 0:
		return s.appendPostgres(dst, op)
	case n[binlogFile] != 0 && op == Snapshot:
		return appendNumbers(dst, n[binlogFile], n[binlogPos], 0)
	case n[binlogFile] != 0:
		// `row` is left out: in a compressed transaction, all statements share a pos and each counts its rows from 0.
		return appendNumbers(dst, n[binlogFile], n[binlogPos], 1)
	case len(s.commitLSN) > 0:
		for _, lsn := range [...][]byte{s.commitLSN, s.changeLSN} {
			// Its length comes first, so that a number with more digits sorts later.
			dst = append(append(hex.AppendEncode(dst, []byte{byte(len(lsn))}), lsn...), '.')
		}
		return appendNumbers(dst, n[eventSerial])
	case n[commitSCN] != 0 && op != Snapshot:
		return appendNumbers(dst, n[commitSCN], n[changeSCN])
	case n[changeSCN] != 0:
		return appendNumbers(dst, n[changeSCN], n[changeSCN])
	default:
		return dst
	}
}

// appendPostgres orders changes by commit, which their own LSNs do not: a transaction may write early and commit
// late. Debezium does not give a transaction's commit, but it gives the one before. The greater of that and the LSN
// is above every change that committed earlier, and below the change's own commit.
func (s *source) appendPostgres(dst []byte, op byte) []byte {
	lsn := s.numbers[postgresLSN]
	if lsn == 0 {
		lsn = s.numbers[postgresSequence]
	}
	switch {
	case op == Snapshot && s.lastCommit != 0:
		// The stream goes on from that commit, so every later change is still to come, and may win.
		return appendNumbers(dst, s.lastCommit, 0)
	case op == Snapshot:
		return appendNumbers(dst, lsn, 0)
	case s.firstTransaction:
		// It may have been open when the snapshot was taken, and then its LSNs are below the snapshot's.
		return append(appendNumbers(dst, lsn, lsn), afterSnapshot)
	default:
		return appendNumbers(dst, max(s.lastCommit, lsn), lsn)
	}
}

// appendNumbers appends each number as 16 hexadecimal digits, with dots between them.
func appendNumbers(dst []byte, numbers ...uint64) []byte {
	var high, low uint64
	for i, n := range numbers {
		if i > 0 {
			dst = append(dst, '.')
		}
		if i == 0 || n != numbers[i-1] { // PostgreSQL's two are mostly the same
			high, low = hexDigits(uint32(n>>32)), hexDigits(uint32(n))
		}
		dst = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(dst, high), low)
	}
	return dst
}

// hexDigits returns a number's eight hexadecimal digits, one in each byte.
func hexDigits(n uint32) uint64 {
	const ones = 0x0101010101010101
	x := uint64(n)
	x = (x | x<<16) & 0x0000ffff0000ffff
	x = (x | x<<8) & 0x00ff00ff00ff00ff
	x = (x | x<<4) & (0x0f * ones)
	isLetter := (x + 6*ones) >> 4 & ones
	return x + '0'*ones + isLetter*('a'-'0'-10)
}
