import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;

import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.atomic.DistributedAtomicLong;
import org.apache.curator.framework.recipes.barriers.DistributedBarrier;
import org.apache.curator.framework.recipes.barriers.DistributedDoubleBarrier;
import org.apache.curator.framework.recipes.cache.ChildData;
import org.apache.curator.framework.recipes.cache.CuratorCache;
import org.apache.curator.framework.recipes.cache.CuratorCacheListener;
import org.apache.curator.framework.recipes.leader.LeaderLatch;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.framework.recipes.locks.InterProcessReadWriteLock;
import org.apache.curator.retry.RetryNTimes;

/** Scenarios on Curator's recipes. Usage: Recipes HOST:PORT ROOT NAME, where ROOT is empty. */
public final class Recipes {
    private static final int PATIENCE_SECONDS = 30;
    private static final int WORKERS = 3;
    private static final ExecutorService THREADS = Executors.newCachedThreadPool();

    private static String address;
    private static String root;

    public static void main(String[] args) {
        address = args[0];
        root = args[1];
        try {
            switch (args[2]) {
                case "locks": locks(); break;
                case "leader": leader(); break;
                case "cache": cache(); break;
                case "barriers": barriers(); break;
                case "counters": counters(); break;
                default: throw new IllegalArgumentException("no scenario is called " + args[2]);
            }
        } catch (Throwable failure) {
            failure.printStackTrace();
            System.exit(1);
        }
        System.exit(0);
    }

    private static void locks() throws Exception {
        CuratorFramework zk = connect();
        String total = zk.create().forPath(root + "/total", new byte[] {0});
        onEachWorker(worker -> {
            InterProcessMutex mutex = new InterProcessMutex(worker, root + "/mutex");
            for (int i = 0; i < 10; i++) {
                expect(true, mutex.acquire(PATIENCE_SECONDS, SECONDS));
                byte[] value = worker.getData().forPath(total);
                value[0]++;
                worker.setData().forPath(total, value);
                mutex.release();
            }
        });
        expect(10 * WORKERS, (int) zk.getData().forPath(total)[0]);

        InterProcessReadWriteLock mine = new InterProcessReadWriteLock(zk, root + "/rw");
        InterProcessReadWriteLock theirs = new InterProcessReadWriteLock(connect(), root + "/rw");
        expect(true, mine.readLock().acquire(PATIENCE_SECONDS, SECONDS));
        expect(true, theirs.readLock().acquire(PATIENCE_SECONDS, SECONDS));
        theirs.readLock().release();
        expect(false, theirs.writeLock().acquire(1, MILLISECONDS));
        mine.readLock().release();
        expect(true, theirs.writeLock().acquire(PATIENCE_SECONDS, SECONDS));
    }

    private static void leader() throws Exception {
        CuratorFramework firstSession = connect();
        LeaderLatch first = new LeaderLatch(firstSession, root + "/latch", "first");
        first.start();
        expect(true, first.await(PATIENCE_SECONDS, SECONDS));

        LeaderLatch second = new LeaderLatch(connect(), root + "/latch", "second");
        second.start();
        THREADS.submit(() -> {
            while (second.getParticipants().size() < 2) {
                Thread.sleep(10);
            }
            return null;
        }).get(PATIENCE_SECONDS, SECONDS);
        expect("first", second.getLeader().getId());
        expect(false, second.hasLeadership());

        firstSession.close();
        expect(true, second.await(PATIENCE_SECONDS, SECONDS));
    }

    /** CuratorCache stands on a persistent recursive watch. */
    private static void cache() throws Exception {
        CuratorFramework writer = connect();
        writer.setData().forPath(root, "top".getBytes(UTF_8));
        BlockingQueue<String> seen = new LinkedBlockingQueue<>();
        CuratorCache cache = CuratorCache.build(connect(), root);
        cache.listenable().addListener(CuratorCacheListener.builder()
                .forCreates(node -> seen.add("created " + describe(node)))
                .forChanges((old, node) -> seen.add("changed " + describe(node)))
                .forDeletes(node -> seen.add("deleted " + describe(node)))
                .forInitialized(() -> seen.add("loaded"))
                .build());
        cache.start();
        expect("created =top", seen.poll(PATIENCE_SECONDS, SECONDS));
        expect("loaded", seen.poll(PATIENCE_SECONDS, SECONDS));

        writer.create().forPath(root + "/a", "1".getBytes(UTF_8));
        expect("created /a=1", seen.poll(PATIENCE_SECONDS, SECONDS));
        writer.create().forPath(root + "/a/b", "2".getBytes(UTF_8));
        expect("created /a/b=2", seen.poll(PATIENCE_SECONDS, SECONDS));
        writer.setData().forPath(root + "/a/b", "3".getBytes(UTF_8));
        expect("changed /a/b=3", seen.poll(PATIENCE_SECONDS, SECONDS));
        writer.delete().forPath(root + "/a/b");
        expect("deleted /a/b=3", seen.poll(PATIENCE_SECONDS, SECONDS));
        expect(2, cache.size());
    }

    private static void barriers() throws Exception {
        DistributedBarrier gate = new DistributedBarrier(connect(), root + "/gate");
        DistributedBarrier waiter = new DistributedBarrier(connect(), root + "/gate");
        gate.setBarrier();
        expect(false, waiter.waitOnBarrier(1, MILLISECONDS));
        Future<Boolean> passed = THREADS.submit(() -> waiter.waitOnBarrier(PATIENCE_SECONDS, SECONDS));
        gate.removeBarrier();
        expect(true, passed.get());

        AtomicInteger arrived = new AtomicInteger();
        AtomicInteger finished = new AtomicInteger();
        onEachWorker(worker -> {
            DistributedDoubleBarrier round = new DistributedDoubleBarrier(worker, root + "/round", WORKERS);
            arrived.incrementAndGet();
            expect(true, round.enter(PATIENCE_SECONDS, SECONDS));
            expect(WORKERS, arrived.get());
            finished.incrementAndGet();
            expect(true, round.leave(PATIENCE_SECONDS, SECONDS));
            expect(WORKERS, finished.get());
        });
    }

    private static void counters() throws Exception {
        onEachWorker(worker -> {
            DistributedAtomicLong counter = counter(worker);
            for (int i = 0; i < 20; i++) {
                expect(true, counter.increment().succeeded());
            }
        });
        DistributedAtomicLong counter = counter(connect());
        expect(20L * WORKERS, counter.get().postValue());
        expect(false, counter.compareAndSet(1L, 0L).succeeded());
        expect(true, counter.compareAndSet(20L * WORKERS, 0L).succeeded());
    }

    private static DistributedAtomicLong counter(CuratorFramework zk) {
        return new DistributedAtomicLong(zk, root + "/counter", new RetryNTimes(1000, 1));
    }

    private interface Work {
        void run(CuratorFramework session) throws Exception;
    }

    /** Runs the work in several sessions at once. */
    private static void onEachWorker(Work work) throws Exception {
        List<Future<?>> results = new ArrayList<>();
        for (int i = 0; i < WORKERS; i++) {
            results.add(THREADS.submit(() -> {
                work.run(connect());
                return null;
            }));
        }
        for (Future<?> result : results) {
            result.get(PATIENCE_SECONDS, SECONDS);
        }
    }

    /** No retries: a dropped connection is a failure, not something to paper over. */
    private static CuratorFramework connect() throws InterruptedException {
        CuratorFramework zk = CuratorFrameworkFactory.newClient(address, new RetryNTimes(0, 0));
        zk.start();
        expect(true, zk.blockUntilConnected(PATIENCE_SECONDS, SECONDS));
        return zk;
    }

    private static String describe(ChildData node) {
        return node.getPath().substring(root.length()) + "=" + new String(node.getData(), UTF_8);
    }

    private static void expect(Object wanted, Object actual) {
        if (!Objects.equals(wanted, actual)) {
            throw new AssertionError("wanted " + wanted + ", got " + actual);
        }
    }
}
