// java Hot SECONDS: spends that much CPU time in main > a lambda > hot, and prints its id.
import java.lang.management.ManagementFactory;
import java.util.function.IntUnaryOperator;

public class Hot {
    static int hot(int seed) {
        for (int i = 0; i < 1_000_000; i++) seed = seed * 31 + (seed >> 3) + i;
        return seed;
    }

    public static void main(String[] arguments) {
        var threads = ManagementFactory.getThreadMXBean();
        IntUnaryOperator step = Hot::hot;
        System.out.println(ProcessHandle.current().pid());
        int seed = 0;
        while (threads.getCurrentThreadCpuTime() < Double.parseDouble(arguments[0]) * 1e9) {
            seed = step.applyAsInt(seed);
        }
    }
}
