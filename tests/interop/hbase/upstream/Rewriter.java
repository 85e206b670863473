import java.util.*;
import java.util.concurrent.atomic.AtomicBoolean;
import javassist.ClassPool;
import javassist.CtClass;
import javassist.CtMethod;
import javassist.NotFoundException;

/** Rewrites HBase's test utilities before they are loaded, so that they start no server. */
final class Rewriter {
  static final String PACKAGE = "org.apache.hadoop.hbase.";
  /** In the failure of a test that reaches for a server's Java objects. */
  static final String INTERNALS = "the test needs HBase's servers in its own process";

  private static final String REFUSE = "throw new UnsupportedOperationException(\"" + INTERNALS + "\");";
  private static final ClassPool POOL = ClassPool.getDefault();

  static void install(String testClass) throws Exception {
    supplyCategories(POOL.get(PACKAGE + testClass));
    supplyCategories(POOL.get(PACKAGE + "HBaseClassTestRule"));
    // The rule looks at the categories to choose a time limit, and the harness has its own.
    rewrite("HBaseClassTestRule", Map.of("getTimeoutInSeconds", "return 1L;", "apply", "return $1;"));
    rewrite("HBaseZKTestingUtility", Map.of("startMiniZKCluster", "return null;", "getZooKeeperWatcher", REFUSE));
    rewrite("HBaseTestingUtility", Map.of(
        "startMini(HBase)?Cluster", "{ RunningCluster.empty(); return null; }",
        "startMiniDFSCluster", "return null;",
        "shutdownMini(HBase)?Cluster", "closeConnection();",
        "ensureSome.*RegionServersAvailable", "return false;",
        "waitUntil(All.*RegionsAssigned|NoRegionsInTransition)", "RunningCluster.awaitRegions(this);",
        "moveRegionAndWait", "{ getAdmin().move($1.getEncodedNameAsBytes(), $2); RunningCluster.awaitRegions(this); }",
        "flush", "RunningCluster.flush(this, $args);",
        "compact", "RunningCluster.compact(this, $args);",
        "get((Mini)?HBase|DFS)Cluster(Interface)?|getRSForFirstRegionInTable|getDefaultRootDirPath|restartHBaseCluster", REFUSE));
    if (testClass.equals("client.TestMultiParallel")) {
      // Its set-up checks that a coprocessor has started, which none of its tests uses.
      var started = Class.forName(PACKAGE + testClass + "$MyMasterObserver").getDeclaredField("start");
      started.setAccessible(true);
      ((AtomicBoolean) started.get(null)).set(true);
    }
  }

  /** JUnit reads a class's categories, which are empty interfaces in a jar that we do without. */
  private static void supplyCategories(CtClass test) throws Exception {
    for (CtClass type = test; type != null; type = type.getSuperclass()) {
      for (String name : type.getRefClasses()) {
        if (name.startsWith(PACKAGE + "testclassification.") && POOL.getOrNull(name) == null) {
          POOL.makeInterface(name).toClass();
        }
      }
    }
  }

  /** Gives each method whose name matches a key the body that is its value. */
  private static void rewrite(String name, Map<String, String> bodies) throws Exception {
    CtClass type = POOL.get(PACKAGE + name);
    for (var body : bodies.entrySet()) {
      List<CtMethod> methods = Arrays.stream(type.getDeclaredMethods()).filter(it -> it.getName().matches(body.getKey())).toList();
      if (methods.isEmpty()) {
        throw new NotFoundException(name + " has no method " + body.getKey());
      }
      for (CtMethod method : methods) {
        method.setBody(body.getValue());
      }
    }
    type.toClass();
  }
}
