import static java.util.concurrent.TimeUnit.SECONDS;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.leader.LeaderLatch;
import org.apache.curator.framework.recipes.leader.LeaderLatchListener;
import org.apache.curator.framework.state.SessionConnectionStateErrorPolicy;
import org.apache.curator.retry.RetryUntilElapsed;

/**
 * Three contenders for a LeaderLatch. Usage: Latch HOST:PORT,...
 *
 * <p>For each line of input it prints whom each contender takes for the holder, and every gain and
 * loss of the latch so far.
 */
public final class Latch {
    private static final int PATIENCE_SECONDS = 30;
    private static final List<String> CHANGES = new CopyOnWriteArrayList<>();

    public static void main(String[] args) throws Exception {
        List<LeaderLatch> latches = new ArrayList<>();
        for (String name : List.of("a", "b", "c")) {
            latches.add(contend(args[0], name));
            if (!latches.get(0).await(PATIENCE_SECONDS, SECONDS)) {
                throw new AssertionError("the first contender did not get the latch");
            }
        }
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        while (input.readLine() != null) {
            List<String> holders = new ArrayList<>();
            for (LeaderLatch latch : latches) {
                holders.add(latch.getLeader().getId());
            }
            System.out.println("holders " + holders + ", changes " + CHANGES);
        }
        System.exit(0);
    }

    private static LeaderLatch contend(String address, String name) throws Exception {
        CuratorFramework zk = CuratorFrameworkFactory.builder()
                .connectString(address)
                .sessionTimeoutMs(PATIENCE_SECONDS * 1000)
                .retryPolicy(new RetryUntilElapsed(PATIENCE_SECONDS * 1000, 50))
                // By default a holder gives up as soon as its connection drops.
                .connectionStateErrorPolicy(new SessionConnectionStateErrorPolicy())
                .build();
        zk.start();
        LeaderLatch latch = new LeaderLatch(zk, "/latch", name);
        latch.addListener(new LeaderLatchListener() {
            @Override
            public void isLeader() {
                CHANGES.add("+" + name);
            }

            @Override
            public void notLeader() {
                CHANGES.add("-" + name);
            }
        });
        latch.start();
        return latch;
    }
}
