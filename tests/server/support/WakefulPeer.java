import org.apache.zookeeper.server.quorum.CommitProcessor;
import org.apache.zookeeper.server.quorum.QuorumPeerMain;

/**
 * Runs ZooKeeper, and wakes its commit thread now and then.
 *
 * <p>Before 3.9 that thread can sleep through a commit until the member's next request or commit
 * (ZOOKEEPER-4537). Real clients ping; the tests' clients do not, and a member may have none. The
 * thread looks at its queues again on waking, so a commit that never arrived still fails a test.
 */
public final class WakefulPeer {
    private static final long INTERVAL_MS = 200;

    public static void main(String[] arguments) {
        Thread waker = new Thread(WakefulPeer::wake, "waker");
        waker.setDaemon(true);
        waker.start();
        QuorumPeerMain.main(arguments);
    }

    private static void wake() {
        try {
            while (true) {
                Thread.sleep(INTERVAL_MS);
                Thread[] threads = new Thread[2 * Thread.activeCount()];
                Thread.enumerate(threads);
                for (Thread thread : threads) {
                    if (thread instanceof CommitProcessor) {
                        synchronized (thread) {
                            thread.notifyAll();
                        }
                    }
                }
            }
        } catch (InterruptedException stopped) {
            Thread.currentThread().interrupt();
        }
    }
}
