package tools;

import java.io.DataOutputStream;
import java.io.FileOutputStream;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.Scanner;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.Connection;
import org.apache.hadoop.hbase.client.ConnectionFactory;
import org.apache.hadoop.hbase.client.Get;
import org.apache.hadoop.hbase.client.Put;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.protobuf.generated.AuthenticationProtos.AuthenticationService;
import org.apache.hadoop.hbase.protobuf.generated.AuthenticationProtos.WhoAmIRequest;
import org.apache.hadoop.hbase.security.access.AccessControlClient;
import org.apache.hadoop.hbase.security.access.Permission;
import org.apache.hadoop.hbase.security.access.Permission.Action;
import org.apache.hadoop.hbase.security.access.TablePermission;
import org.apache.hadoop.hbase.security.access.UserPermission;
import org.apache.hadoop.hbase.security.token.ClientTokenUtil;
import org.apache.hadoop.hbase.util.Bytes;
import org.apache.hadoop.security.Credentials;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hbase.thirdparty.com.google.gson.Gson;

/** SETTINGS. One HBase client, which does what each line of its input says. */
public final class Driver {
  private record Answer(Object value, String error) {}

  private static final byte[] F = Bytes.toBytes("f");
  private static final byte[] Q = Bytes.toBytes("q");

  private static Connection connection;

  public static void main(String[] args) throws Exception {
    var conf = Connections.configure(args[0]);
    UserGroupInformation.setConfiguration(conf);
    for (Scanner lines = new Scanner(System.in, StandardCharsets.UTF_8); lines.hasNextLine(); ) {
      String[] words = new Gson().fromJson(lines.nextLine(), String[].class);
      Answer answer;
      try {
        connection = connection == null ? ConnectionFactory.createConnection(conf) : connection;
        answer = new Answer(run(words[0], Arrays.copyOfRange(words, 1, words.length)), null);
      } catch (Throwable failure) {
        String causes = "";
        for (Throwable cause = failure; cause != null; cause = cause.getCause()) {
          causes += cause + "\n";
        }
        answer = new Answer(null, causes);
      }
      System.out.println(new Gson().toJson(answer));
    }
  }

  private static Object run(String verb, String[] args) throws Throwable {
    switch (verb) {
      case "whoAmI" -> {
        var channel = connection.getTable(TableName.META_TABLE_NAME).coprocessorService(new byte[0]);
        var me = AuthenticationService.newBlockingStub(channel).whoAmI(null, WhoAmIRequest.getDefaultInstance());
        return me.getUsername() + " " + me.getAuthMethod();
      }
      case "getToken" -> {
        var token = ClientTokenUtil.obtainToken(connection);
        var credentials = new Credentials();
        credentials.addToken(token.getService(), token);
        try (var file = new DataOutputStream(new FileOutputStream(args[0]))) {
          credentials.writeTokenStorageToStream(file);
        }
        return token.encodeToUrlString();
      }
      case "put" -> table(args).put(new Put(Bytes.toBytes(args[1])).addColumn(F, Q, Bytes.toBytes(args[2])));
      case "get" -> {
        return Bytes.toString(table(args).get(new Get(Bytes.toBytes(args[1]))).value());
      }
      case "grant" -> connection.getAdmin().grant(permission(args), true);
      case "replace" -> connection.getAdmin().grant(permission(args), false);
      case "revoke" -> connection.getAdmin().revoke(permission(args));
      case "has" -> {
        return AccessControlClient.hasPermission(connection, args[0], "", "", args[1], actions(args[2]));
      }
      case "permissions" -> {
        return AccessControlClient.getUserPermissions(connection, args[0]).stream().map(Driver::spell).toList();
      }
      case "capabilities" -> {
        return connection.getAdmin().getSecurityCapabilities();
      }
      default -> throw new IllegalArgumentException(verb);
    }
    return null;
  }

  private static Table table(String[] args) throws Exception {
    return connection.getTable(TableName.valueOf(args[0]));
  }

  /** From `TABLE`, `TABLE/FAMILY` or `@NAMESPACE`, a grantee, and letters as the shell takes them. */
  private static UserPermission permission(String[] args) {
    String[] scope = args[0].split("/");
    var builder =
        args[0].startsWith("@")
            ? Permission.newBuilder(args[0].substring(1))
            : Permission.newBuilder(TableName.valueOf(scope[0]));
    if (scope.length > 1) {
      builder.withFamily(Bytes.toBytes(scope[1]));
    }
    return new UserPermission(args[1], builder.withActions(actions(args[2])).build());
  }

  private static Action[] actions(String letters) {
    return Arrays.stream(Action.values()).filter(it -> letters.indexOf(it.code()) >= 0).toArray(Action[]::new);
  }

  private static String spell(UserPermission granted) {
    var permission = (TablePermission) granted.getPermission();
    StringBuilder text = new StringBuilder(permission.getTableName() + " " + granted.getUser() + " ");
    Arrays.stream(permission.getActions()).forEach(it -> text.append((char) it.code()));
    return text.toString();
  }
}
