import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.*;
import java.util.concurrent.*;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;

/** Runs the scripts of test_jdk.py on the JDK's pool, and prints the quiescent state after each step. */
public class Driver {
    final ThreadPoolExecutor pool;
    final Thread caller = Thread.currentThread();
    final List<Thread> threads = new CopyOnWriteArrayList<>();
    final ConcurrentSkipListMap<Integer, Task> running = new ConcurrentSkipListMap<>();
    final AtomicInteger finished = new AtomicInteger();
    int submitted, rejected, drained;

    class Task implements Runnable {
        final int number = submitted++;
        final Semaphore finish = new Semaphore(0);

        public void run() {
            if (Thread.currentThread() == caller) return;
            running.put(number, this);
            finish.acquireUninterruptibly();
            finished.incrementAndGet();
        }

        public String toString() {
            return "" + number;
        }
    }

    Driver(int core, int max, int capacity, int keepAlive, String policyName) throws Exception {
        BlockingQueue<Runnable> queue = capacity < 0 ? new LinkedBlockingQueue<>()
            : capacity == 0 ? new SynchronousQueue<>() : new ArrayBlockingQueue<>(capacity);
        var policy = (RejectedExecutionHandler)
            Class.forName(ThreadPoolExecutor.class.getName() + "$" + policyName).getConstructor().newInstance();
        pool = new ThreadPoolExecutor(core, max, keepAlive, TimeUnit.SECONDS, queue, this::createThread, (task, self) -> {
            rejected++;
            policy.rejectedExecution(task, self);
        });
    }

    Thread createThread(Runnable target) {
        Thread thread = new Thread(target);
        thread.setDaemon(true);
        threads.add(thread);
        return thread;
    }

    Object executeStep(String step, int first, int second) {
        switch (step) {
            case "submit":
                try {
                    pool.execute(new Task());
                } catch (RejectedExecutionException rejection) {
                    // The handler has counted it.
                }
                return "";
            case "finish":
                var numbers = new ArrayList<>(running.keySet());
                if (!numbers.isEmpty()) running.remove(numbers.get(first % numbers.size())).finish.release();
                return "";
            case "resize":
                if (first > pool.getMaximumPoolSize()) pool.setMaximumPoolSize(second);
                pool.setCorePoolSize(first);
                pool.setMaximumPoolSize(second);
                return "";
            case "prestart":
                return pool.isShutdown() ? "" : pool.prestartAllCoreThreads();
            case "shutdown":
                pool.shutdown();
                return "";
            case "shutdown_now":
                List<Runnable> tasks = pool.shutdownNow();
                drained += tasks.size();
                return tasks;
            default:
                throw new IllegalArgumentException(step);
        }
    }

    /** Whether every task is accounted for and no thread has anything left to do. */
    boolean isQuiescent() {
        for (Thread thread : threads) {
            // A thread that has been woken counts as waiting until it runs, but its interrupt flag is set.
            if (thread.isAlive() && (thread.isInterrupted() || thread.getState() == Thread.State.RUNNABLE
                || thread.getState() == Thread.State.BLOCKED)) return false;
        }
        int size = pool.getPoolSize(), busy = running.size(), queued = pool.getQueue().size();
        int idleLimit = pool.getKeepAliveTime(TimeUnit.SECONDS) > 0 ? pool.getMaximumPoolSize() : pool.getCorePoolSize();
        return submitted == busy + queued + finished.get() + rejected + drained
            && pool.getActiveCount() == busy
            && (size == busy || queued == 0 && size <= idleLimit && !pool.isShutdown())
            && (size > 0 || queued == 0 && pool.isShutdown() == pool.isTerminated());
    }

    String waitForQuiescence() {
        for (int streak = 0; streak < 3; streak = isQuiescent() ? streak + 1 : 0) {
            if (streak == 0) LockSupport.parkNanos(1000);
        }
        return "size=" + pool.getPoolSize() + " running=" + running.keySet() + " queue=" + pool.getQueue()
            + " rejected=" + rejected + " terminated=" + (pool.isTerminated() ? 1 : 0);
    }

    void close() {
        pool.shutdownNow();
        running.values().forEach(task -> task.finish.release());
    }

    public static void main(String[] arguments) throws Exception {
        Driver driver = null;
        for (String line : new BufferedReader(new InputStreamReader(System.in)).lines().toArray(String[]::new)) {
            Scanner words = new Scanner(line);
            String step = words.next();
            if (step.equals("new")) {
                if (driver != null) driver.close();
                driver = new Driver(words.nextInt(), words.nextInt(), words.nextInt(), words.nextInt(), words.next());
                System.out.println(line);
            } else {
                Object result = driver.executeStep(step, words.nextInt(), words.nextInt());
                System.out.println(line + " -> " + result + " " + driver.waitForQuiescence());
            }
        }
    }
}
