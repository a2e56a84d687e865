import static java.nio.charset.StandardCharsets.US_ASCII;

import java.io.EOFException;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.StandardSocketOptions;
import java.nio.ByteBuffer;
import java.nio.channels.SelectionKey;
import java.nio.channels.Selector;
import java.nio.channels.SocketChannel;
import java.util.*;
import java.util.stream.IntStream;
import java.util.stream.LongStream;

/**
 * Overwrites 1,000 keys with 1 KB values, on ZooKeeper or on the key_value example, and prints JSON.
 *
 * <p>One thread keeps a number of writes in flight on each connection. It speaks both protocols
 * itself, so the two differ only in how a request is laid out and an answer checked. It fails unless
 * every write was confirmed, the server counted a commit for each, and every key reads back as it
 * was last written.
 *
 * <p>Usage: Commits zookeeper|key_value PORT CONNECTIONS IN_FLIGHT SECONDS SERVER_PID...
 */
public final class Commits {
    static final int KEYS = 1000;
    static final int VALUE_BYTES = 1000;
    static final int STAMP_BYTES = 16;
    static final int BUFFER_BYTES = 256 << 10;
    static final long PATIENCE_MS = 60_000;
    /** Untimed load, for this JVM to compile the loop, and the servers to wake up. */
    static final double LEAD_IN_SECONDS = 1;

    static final byte[][] NAMES =
            IntStream.range(0, KEYS).mapToObj(key -> ascii("/k" + (KEYS + key))).toArray(byte[][]::new);
    /** Each value begins with a stamp that no other write has, in this run or an earlier one. */
    static final long[] lastStamps = new long[KEYS];
    static long nextStamp = System.currentTimeMillis() << 20;
    static final byte[] value = ascii("x".repeat(VALUE_BYTES));

    public static void main(String[] arguments) throws IOException {
        var address = new InetSocketAddress(InetAddress.getLoopbackAddress(), Integer.parseInt(arguments[1]));
        int count = Integer.parseInt(arguments[2]);
        int inFlight = Integer.parseInt(arguments[3]);
        double seconds = Double.parseDouble(arguments[4]);
        long[] servers = Arrays.stream(arguments).skip(5).mapToLong(Long::parseLong).toArray();
        long[] generator = {ProcessHandle.current().pid()};

        var selector = Selector.open();
        var writers = new ArrayList<Writer>();
        for (int index = 0; index < count; index++) {
            int[] keys = IntStream.range(index * KEYS / count, (index + 1) * KEYS / count).toArray();
            writers.add(new Writer(connect(arguments[0], address), keys, inFlight, selector));
        }
        Client checker = connect(arguments[0], address);
        checker.prepareKeys();
        load(writers, selector, LEAD_IN_SECONDS);

        long committed = checker.committed();
        double serverSeconds = cpuSeconds(servers), generatorSeconds = cpuSeconds(generator);
        long start = System.nanoTime();
        LongStream timed = load(writers, selector, seconds);
        double elapsed = (System.nanoTime() - start) / 1e9;
        serverSeconds = cpuSeconds(servers) - serverSeconds;
        generatorSeconds = cpuSeconds(generator) - generatorSeconds;

        long[] latencies = timed.sorted().toArray();
        verify(connect(arguments[0], address), committed + latencies.length);
        System.out.printf(Locale.ROOT,
                "{\"commits\": %d, \"seconds\": %f, \"p50_us\": %f, \"p99_us\": %f, \"p999_us\": %f,"
                        + " \"server_cores\": %f, \"generator_cores\": %f}%n",
                latencies.length, elapsed, micros(latencies, 0.5), micros(latencies, 0.99),
                micros(latencies, 0.999), serverSeconds / elapsed, generatorSeconds / elapsed);
    }

    /** Writes for a while, waits for the last answer, and gives each write's latency in nanoseconds. */
    static LongStream load(List<Writer> writers, Selector selector, double seconds) throws IOException {
        var latencies = LongStream.builder();
        long end = System.nanoTime() + (long) (seconds * 1e9);
        for (Writer writer : writers) writer.send(end);
        while (writers.stream().anyMatch(Writer::isWaiting)) {
            check(selector.select(PATIENCE_MS) > 0, "the server has stopped answering");
            for (SelectionKey ready : selector.selectedKeys()) {
                var writer = (Writer) ready.attachment();
                if (ready.isReadable()) writer.receive(latencies);
                writer.send(end);
            }
            selector.selectedKeys().clear();
        }
        return latencies.build();
    }

    static void verify(Client client, long leastCommitted) throws IOException {
        check(client.committed() >= leastCommitted, "there were fewer commits than writes");
        for (int key = 0; key < KEYS; key++) {
            if (lastStamps[key] != 0 && !Arrays.equals(client.read(key), stamped(lastStamps[key]))) {
                throw new IOException("key " + key + " does not hold what was last written to it");
            }
        }
    }

    /** One connection's load. It has keys of its own, so that each key has a known last write. */
    static final class Writer {
        final Client client;
        final int[] keys;
        final long[] sentAt;
        final SelectionKey interest;
        int sent, answered;

        Writer(Client client, int[] keys, int inFlight, Selector selector) throws IOException {
            this.client = client;
            this.keys = keys;
            sentAt = new long[inFlight];
            interest = client.channel.configureBlocking(false).register(selector, SelectionKey.OP_READ, this);
        }

        boolean isWaiting() {
            return answered < sent;
        }

        void send(long end) throws IOException {
            long now = System.nanoTime();
            while (now < end && hasTurn() && client.out.remaining() > 2 * VALUE_BYTES) {
                int key = keys[sent % keys.length];
                lastStamps[key] = nextStamp++;
                client.putWrite(key, stamped(lastStamps[key]));
                sentAt[sent++ % sentAt.length] = now;
            }
            client.flush();
            boolean hasMore = client.out.position() > 0 || now < end && hasTurn();
            interest.interestOps(SelectionKey.OP_READ | (hasMore ? SelectionKey.OP_WRITE : 0));
        }

        void receive(LongStream.Builder latencies) throws IOException {
            client.fill();
            long now = System.nanoTime();
            while (client.takeConfirmation()) latencies.add(now - sentAt[answered++ % sentAt.length]);
        }

        private boolean hasTurn() {
            return sent - answered < sentAt.length;
        }
    }

    /** A connection. It blocks until a {@link Writer} takes it over. */
    abstract static class Client {
        final SocketChannel channel;
        final ByteBuffer out = ByteBuffer.allocateDirect(BUFFER_BYTES);
        final ByteBuffer in = ByteBuffer.allocateDirect(BUFFER_BYTES).flip();

        Client(InetSocketAddress address) throws IOException {
            channel = SocketChannel.open(address).setOption(StandardSocketOptions.TCP_NODELAY, true);
        }

        abstract void putWrite(int key, byte[] value);

        /** Whether a whole answer had come. It fails if that is anything but a success. */
        abstract boolean takeConfirmation() throws IOException;

        abstract byte[] read(int key) throws IOException;

        /** A number that rises by one with each commit. */
        abstract long committed() throws IOException;

        void prepareKeys() throws IOException {}

        void flush() throws IOException {
            if (out.position() == 0) return;
            channel.write(out.flip());
            out.compact();
        }

        void fill() throws IOException {
            if (channel.read(in.compact()) < 0) throw new EOFException("the server has hung up");
            in.flip();
        }
    }

    static final class KeyValue extends Client {
        static final byte[] SET = ascii("SET "), OK = ascii("OK");

        KeyValue(InetSocketAddress address) throws IOException {
            super(address);
        }

        @Override
        void putWrite(int key, byte[] value) {
            out.put(SET).put(NAMES[key]).put((byte) ' ').put(value).put((byte) '\n');
        }

        @Override
        boolean takeConfirmation() throws IOException {
            byte[] line = takeLine();
            if (line != null && !Arrays.equals(line, OK)) throw new IOException(new String(line, US_ASCII));
            return line != null;
        }

        @Override
        byte[] read(int key) throws IOException {
            return ascii(ask("GET " + new String(NAMES[key], US_ASCII)).substring("VALUE ".length()));
        }

        @Override
        long committed() throws IOException {
            return Long.parseLong(ask("STATUS").split("committed=")[1]);
        }

        private String ask(String request) throws IOException {
            out.put(ascii(request + "\n"));
            flush();
            byte[] line;
            while ((line = takeLine()) == null) fill();
            return new String(line, US_ASCII);
        }

        private byte[] takeLine() {
            for (int end = in.position(); end < in.limit(); end++) {
                if (in.get(end) == '\n') {
                    byte[] line = new byte[end - in.position()];
                    in.get(line).get();
                    return line;
                }
            }
            return null;
        }
    }

    /** The records are those of ZooKeeper's zookeeper.jute, each after its length. */
    static final class ZooKeeper extends Client {
        static final int CREATE = 1, GET_DATA = 4, SET_DATA = 5;
        static final int NODE_EXISTS = -110, ANY_VERSION = -1, ALL_PERMISSIONS = 31, SESSION_MS = 40_000;
        int lastSent, lastAnswered;
        long lastZxid;

        ZooKeeper(InetSocketAddress address) throws IOException {
            super(address);
            // The protocol's version, the last zxid seen, the timeout, no session, and no password.
            out.putInt(0).putInt(0).putLong(0).putInt(SESSION_MS).putLong(0);
            putBytes(new byte[16]);
            finish(0);
            awaitFrame();
        }

        @Override
        void prepareKeys() throws IOException {
            for (int key = 0; key < KEYS; key++) {
                int start = begin(CREATE, key);
                out.putInt(0).putInt(1).putInt(ALL_PERMISSIONS); // No data, and one ACL entry.
                putBytes(ascii("world"));
                putBytes(ascii("anyone"));
                out.putInt(0); // Persistent.
                finish(start);
            }
            for (int key = 0; key < KEYS; key++) body(awaitFrame(), NODE_EXISTS);
        }

        @Override
        void putWrite(int key, byte[] value) {
            int start = begin(SET_DATA, key);
            putBytes(value);
            out.putInt(ANY_VERSION);
            finish(start);
        }

        @Override
        boolean takeConfirmation() throws IOException {
            ByteBuffer frame = takeFrame();
            if (frame != null) body(frame, 0);
            return frame != null;
        }

        @Override
        byte[] read(int key) throws IOException {
            int start = begin(GET_DATA, key);
            out.put((byte) 0); // No watch.
            finish(start);
            ByteBuffer body = body(awaitFrame(), 0);
            byte[] data = new byte[body.getInt()];
            body.get(data);
            return data;
        }

        @Override
        long committed() throws IOException {
            read(0);
            return lastZxid;
        }

        private int begin(int operation, int key) {
            int start = out.position();
            out.putInt(0).putInt(++lastSent).putInt(operation);
            putBytes(NAMES[key]);
            return start;
        }

        private void putBytes(byte[] bytes) {
            out.putInt(bytes.length).put(bytes);
        }

        private void finish(int start) {
            out.putInt(start, out.position() - start - Integer.BYTES);
        }

        private ByteBuffer body(ByteBuffer frame, int toleratedError) throws IOException {
            check(frame.getInt() == ++lastAnswered, "an answer came out of order");
            lastZxid = frame.getLong();
            int error = frame.getInt();
            if (error != 0 && error != toleratedError) throw new IOException("ZooKeeper's error " + error);
            return frame;
        }

        private ByteBuffer awaitFrame() throws IOException {
            flush();
            ByteBuffer frame;
            while ((frame = takeFrame()) == null) fill();
            return frame;
        }

        private ByteBuffer takeFrame() {
            int start = in.position() + Integer.BYTES;
            if (start > in.limit() || start + in.getInt(in.position()) > in.limit()) return null;
            ByteBuffer frame = in.slice(start, in.getInt());
            in.position(start + frame.remaining());
            return frame;
        }
    }

    static Client connect(String protocol, InetSocketAddress address) throws IOException {
        return switch (protocol) {
            case "zookeeper" -> new ZooKeeper(address);
            case "key_value" -> new KeyValue(address);
            default -> throw new IllegalArgumentException("unknown protocol " + protocol);
        };
    }

    /** The result is overwritten by the next call. */
    static byte[] stamped(long stamp) {
        for (int digit = 0; digit < STAMP_BYTES; digit++) value[digit] = (byte) ('a' + (stamp >> 4 * digit & 15));
        return value;
    }

    static double cpuSeconds(long[] pids) {
        return LongStream.of(pids)
                .mapToObj(pid -> ProcessHandle.of(pid).flatMap(it -> it.info().totalCpuDuration()).orElseThrow())
                .mapToDouble(time -> time.toNanos() / 1e9)
                .sum();
    }

    static double micros(long[] sortedNanos, double quantile) {
        return sortedNanos[(int) (quantile * sortedNanos.length)] / 1e3;
    }

    static byte[] ascii(String text) {
        return text.getBytes(US_ASCII);
    }

    static void check(boolean holds, String otherwise) throws IOException {
        if (!holds) throw new IOException(otherwise);
    }
}
