import java.io.*;
import java.lang.reflect.InvocationTargetException;
import java.util.*;
import java.util.concurrent.CompletableFuture;
import org.apache.kafka.common.utils.internals.Exit;
import org.apache.kafka.tools.consumer.ConsoleConsumer;

/**
 * Runs Kafka's tools one after another, to spare each the start of a JVM.
 *
 * <p>A line of input has, between tabs: a class in org.apache.kafka.tools, the file that is its input, and its
 * arguments. The answer is all that it prints, and then a line "exit status N".
 */
public final class Tools {
    /** Unwinds a tool that wants to end the process. */
    static final class Exited extends Error {
        private static final long serialVersionUID = 1;
    }

    public static void main(String[] arguments) throws Exception {
        var commands = new BufferedReader(new InputStreamReader(System.in));
        System.setErr(System.out);
        for (String line; (line = commands.readLine()) != null; ) {
            String[] words = line.split("\t");
            try (var input = new FileInputStream(words[1])) {
                System.setIn(input);
                int status = run(words[0], Arrays.copyOfRange(words, 2, words.length));
                System.out.println("\nexit status " + status);
            }
        }
        System.exit(0);
    }

    static int run(String tool, String[] arguments) throws Exception {
        var status = new CompletableFuture<Integer>();
        var hooks = new ArrayList<Runnable>();
        Exit.setShutdownHookAdder((name, hook) -> hooks.add(hook));
        Exit.setExitProcedure((code, message) -> {
            status.complete(code);
            throw new Exited();
        });
        forgetConsumedRecords();
        try {
            var main = Class.forName("org.apache.kafka.tools." + tool).getMethod("main", String[].class);
            main.invoke(null, (Object) arguments);
        } catch (InvocationTargetException thrown) {
            if (status.complete(1)) {
                thrown.getCause().printStackTrace();
            }
        }
        hooks.forEach(Runnable::run);
        return status.getNow(0);
    }

    /** The console consumer counts towards --max-messages in a static field. */
    static void forgetConsumedRecords() throws ReflectiveOperationException {
        var count = ConsoleConsumer.class.getDeclaredField("messageCount");
        count.setAccessible(true);
        count.setInt(null, 0);
    }
}
